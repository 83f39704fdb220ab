"""Time this checkout beside another one, through public interfaces.

    python benchmarks/compare_release.py OTHER_CHECKOUT DATA ACT_MODEL TOPIC_MODEL [SECTION ...]

`DATA` contains `rnnlg/` and `commongen/`. The models are trained on restaurant and on CommonGen.
A section yields the measurements of one round at a time, by case name. It runs in one process
for each checkout, and the two processes take turns, because a machine's speed drifts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import threading
import time
import timeit
import warnings
from functools import partial
from pathlib import Path
from queue import Queue

REQUEST_COUNT, STEPS_PER_ROUND, TRAINING_ROUNDS = 20, 10, 20
REQUESTS = {"restaurant": "inform(name=Ragazza; food=pizza)", "commongen": "dog, ball, park"}


def get_data_paths(options, name, split):
    if name == "restaurant":
        return [options.data / "rnnlg" / name / f"{split}.json"]
    stem = "dev" if split == "test" else split
    return [options.data / name / f"{stem}.{side}.txt" for side in ("src", "tgt")]


def time_rounds(case, function, round_count, scale=1):
    for _ in range(round_count):
        yield {case: scale * timeit.timeit(function, number=1)}


def measure_command(options):
    for name, path in [*options.models.items()] * 3:
        command = [sys.executable, "-m", "keras_topiccells", "generate", path, REQUESTS[name]]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            raise SystemExit(f"{command} failed.")
        seconds, megabytes = time.perf_counter() - start, usage.ru_maxrss / 1000
        yield {f"{name}, command (s)": seconds, f"{name}, command (MB)": megabytes}


def measure_generation(options):
    import keras_topiccells as ktc
    from keras_topiccells.text.files import read_rows

    for name, path in options.models.items():
        generate = ktc.load(path).generate
        inputs = [row.input for row in read_rows(*get_data_paths(options, name, "test"))]
        inputs, n_best = (inputs, 5) if name == "restaurant" else ([*dict.fromkeys(inputs)], 1)
        requests = inputs[:: len(inputs) // REQUEST_COUNT][:REQUEST_COUNT]

        def run_requests(generate=generate, requests=requests):
            return list(map(generate, requests))

        yield from time_rounds(f"{name}, warm request (ms)", run_requests, 7, 1000 / REQUEST_COUNT)
        yield from time_rounds(f"{name}, test set (s)", partial(generate, inputs, n_best=n_best), 3)


def measure_training(options):
    import tensorflow as tf

    import keras_topiccells as ktc

    durations, turn = Queue(), threading.Semaphore(0)

    class StepTimer(tf.keras.callbacks.Callback):
        """Pauses training after each round. The first round includes compilation."""

        step_count, start = 0, 0.0

        def on_train_batch_end(self, batch, logs=None):
            self.step_count += 1
            if self.step_count % STEPS_PER_ROUND == 0:
                durations.put(time.perf_counter() - self.start)
                turn.acquire()
                self.model.stop_training = self.step_count > STEPS_PER_ROUND * TRAINING_ROUNDS
                self.start = time.perf_counter()

    for name, generator_class in zip(REQUESTS, (ktc.ActGenerator, ktc.TopicGenerator)):
        arguments = {"callbacks": [StepTimer()], "validation_split": 0, "verbose": False}
        paths = get_data_paths(options, name, "train")
        thread = threading.Thread(target=generator_class.train, args=paths, kwargs=arguments)
        thread.start()
        durations.get()
        for _ in range(TRAINING_ROUNDS):
            turn.release()
            yield {f"{name}, training step (ms)": 1000 * durations.get() / STEPS_PER_ROUND}
        turn.release()
        thread.join()


def measure_decoder(options):
    import tensorflow as tf

    import keras_topiccells as ktc

    tf.keras.utils.set_random_seed(0)
    cell, layers = ktc.ActionWrapper(ktc.SCLSTMCell(80, action_size=60)), tf.keras.layers
    decoder = ktc.Decoder(cell, layers.Embedding(400, 80), layers.Dense(400))
    for batch_size in (1, 16, 256):
        state = cell.initial_state(tf.round(tf.random.uniform([batch_size, 60])))
        for mode, arguments in {"greedy": {}, "beam": {"beam_width": 10}}.items():
            search = partial(getattr(decoder, mode), state, 15, **arguments)
            case = f"Decoder.{mode}, batch {batch_size} (ms)"
            yield from time_rounds(case, search, 30 + 300 // batch_size, 1000)


SECTIONS = {
    "command": measure_command,
    "generation": measure_generation,
    "training": measure_training,
    "decoder": measure_decoder,
}


def iterate_measurements(options, section, checkout):
    """Yield the rounds of `section` from a process that waits between them."""
    paths = [checkout, options.data, *options.models.values()]
    command = [sys.executable, Path(__file__).resolve(), *paths, section, "--worker"]
    environment = {**os.environ, "PYTHONPATH": str(checkout), "TF_CPP_MIN_LOG_LEVEL": "3"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=checkout, env=environment, **pipes) as process:
        for line in process.stdout:
            yield json.loads(line)
            print(file=process.stdin, flush=True)
    if process.returncode:
        raise SystemExit(f"The section {section} failed in {checkout}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("other_checkout", "data", "act_model", "topic_model"):
        parser.add_argument(name, type=lambda value: Path(value).resolve())
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.models = {"restaurant": options.act_model, "commongen": options.topic_model}
    if options.worker:
        warnings.simplefilter("ignore")
        for measurement in SECTIONS[options.sections[0]](options):
            input(json.dumps(measurement) + "\n")
        return
    print("| Case (median) | Other | This | This / other |\n|---|---|---|---|")
    checkouts = options.other_checkout, Path(__file__).resolve().parents[1]
    for section in options.sections or SECTIONS:
        results = {}
        workers = [iterate_measurements(options, section, checkout) for checkout in checkouts]
        for other, this in zip(*workers, strict=True):
            for case in this:
                results.setdefault(case, []).append((other[case], this[case]))
        for case, pairs in results.items():
            other, this = map(statistics.median, zip(*pairs))
            print(f"| {case} | {other:.3g} | {this:.3g} | {this / other:.2f} |", flush=True)


if __name__ == "__main__":
    main()
