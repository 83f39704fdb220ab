"""A first training step in a fresh process: CPU time, and the growth of peak memory."""

import json
import resource
import subprocess
import sys
import time

from table import Row

CASES = [("SC-LSTM", 64, 30, 80), ("MTA", 32, 100, 512), ("IndRNN", 50, 1000, 128)]
VARIANTS = ("ours", "`use_xla=False`", "Keras", "Keras XLA")


def measure_first_step(size, variant):
    from layers import create_training_step
    from layers_case import Case

    case = Case(*size, use_xla=False if "use_xla" in variant else None)
    network = case.create_keras_network() if "Keras" in variant else case.create_network()
    run_step = create_training_step(
        network,
        case.convert_to_tensors(*case.create_batches("full", None)[0]),
        xla=variant == "Keras XLA",
    )
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    run_step()
    first_seconds = time.process_time() - start
    run_step(), run_step()
    return first_seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024


def measure_rows(options):
    for model, *size in CASES:
        if options.only in (name := f"{model} {' x '.join(map(str, size))}"):
            first_seconds, memory = {}, {}
            for variant in VARIANTS:
                command = [sys.executable, __file__, json.dumps([[model, *size], variant])]
                first_seconds[variant], memory[variant] = json.loads(
                    subprocess.check_output(command)
                )
            note = ", ".join(f"{variant} {megabytes} MB" for variant, megabytes in memory.items())
            baselines = {variant: first_seconds[variant] for variant in VARIANTS[2:]}
            yield Row(name, first_seconds["ours"], baselines, note=note)


if __name__ == "__main__":
    print(json.dumps(measure_first_step(*json.loads(sys.argv[1]))))
