"""Runs the scenarios in processes of their own: `python -m tests.scaling.launch DIRECTORY`.

Devices and clusters can be set up only before TensorFlow's first operation. The processes are
forked from this one, which has merely imported it, and each leaves its results in the directory.
"""

import contextlib
import gc
import io
import json
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import socket
import sys
import time
from functools import partial
from pathlib import Path

import tensorflow as tf
from tensorflow.python.eager import context

import keras_topiccells as ktc
from keras_topiccells.backend.compat import KERAS_3
from tests.scaling import scenarios as s
from tests.training import toy

TIMEOUT_SECONDS = 900  # seconds; only a hang takes that long


def train_on_single_device(save_result):
    strategy = tf.distribute.get_strategy()
    save_result("loop", s.train_layers_in_loop(strategy))
    save_result("fit", s.train_layers_with_fit(strategy))
    for name in ("acts", "topics"):
        save_result(name, toy.summarize_training(s.train_demo_generator(name, verbose=False)))
    generator = toy.train_toy(dropout=0.0)
    save_result("toy", toy.summarize_training(generator))
    save_result("toy again", toy.summarize_training(toy.train_toy(generator)))
    save_result("uninterrupted", toy.summarize_training(toy.train_toy()))
    toy.train_toy(
        backup="single.zip",
        backup_every=0,
        callbacks=[toy.create_step_callback(13, s.create_signal_sender(signal.SIGKILL))],
    )


def resume_on_single_device(save_result):
    save_result(
        "resumed",
        toy.summarize_training(
            toy.train_toy(backup="single.zip", callbacks=[_create_step_counter(save_result)])
        ),
    )


def _create_step_counter(save_result):
    steps = []
    return s.keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: steps.append(1),
        on_train_end=lambda logs: save_result("steps", len(steps)),
    )


def _run_shared_scenarios(save_result, strategy, generators):
    unscoped_generator = toy.train_toy(dropout=0.0)
    save_result("loop", s.train_layers_in_loop(strategy))
    save_result("masks", s.draw_dropout_masks(strategy))
    save_result("lengths", s.normalize_unequal_lengths(strategy))
    with strategy.scope():
        for name in generators:
            with contextlib.redirect_stderr(io.StringIO()) as printed:
                generator = s.train_demo_generator(name, out=f"{name}.keras")
            save_result(name, toy.summarize_training(generator))
        save_result("printed", printed.getvalue())
        save_result("toy", toy.summarize_training(toy.train_toy(dropout=0.0)))
        save_result("toy again", toy.summarize_training(toy.train_toy(unscoped_generator)))
    return generator


def train_mirrored(save_result):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    generator = _run_shared_scenarios(save_result, strategy, s.GENERATORS["mirrored"])
    save_result("fit", s.train_layers_with_fit(strategy))
    with strategy.scope():
        request = "inform(name=Bo)" if s.ONE == "acts" else "Bo"
        save_result("text", generator.generate(request, mode="greedy")[0].text)
        stateful = ktc.IndRNN(2, stateful=True)
        save_result("stateful", s.get_error_message(lambda: stateful(tf.ones([2, 3, 1]))))
        save_result("in run", s.get_error_message(lambda: strategy.run(toy.train_toy)))
    with tf.distribute.experimental.CentralStorageStrategy(["CPU:0", "CPU:1"]).scope():
        save_result("central", s.get_error_message(toy.train_toy))


def train_worker(save_result, index):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    _run_shared_scenarios(save_result, strategy, s.GENERATORS["worker"])
    if s.FULL and not KERAS_3:
        save_result("fit", s.train_layers_with_fit(strategy))
    second = slice(index)  # of a list of one callback, which only the second worker gets
    with strategy.scope():
        save_result(
            "other data", s.get_error_message(lambda: toy.train_toy(data=toy.PAIRS[index:]))
        )
        save_result("other epochs", s.get_error_message(lambda: toy.train_toy(epochs=2 + index)))
        save_result(
            "bad out", s.get_error_message(lambda: toy.train_toy(out="missing/model.keras"))
        )
        stop = toy.create_step_callback(
            7, lambda callback: setattr(callback.model, "stop_training", True)
        )
        save_result("stopped", toy.summarize_training(toy.train_toy(callbacks=[stop][second])))
        ctrl_c = toy.create_step_callback(7, s.create_signal_sender(signal.SIGINT))
        save_result(
            "interrupted", toy.summarize_training(toy.train_toy(callbacks=[ctrl_c][second]))
        )
        save_result("uninterrupted", toy.summarize_training(toy.train_toy()))
        kill = toy.create_step_callback(13, s.create_signal_sender(signal.SIGKILL))
        toy.train_toy(backup="workers.zip", backup_every=0, callbacks=[kill][second])


def resume_worker(save_result, index):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        save_result(
            "other run", s.get_error_message(lambda: toy.train_toy(backup="workers.zip", seed=1))
        )
        save_result(
            "resumed",
            toy.summarize_training(
                toy.train_toy(backup="workers.zip", callbacks=[_create_step_counter(save_result)])
            ),
        )


def _run_job(directory, job, cluster, *index):
    """Run a job in its own directory, as on a machine of its own."""
    signal.alarm(TIMEOUT_SECONDS)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job has none
    directory.mkdir(exist_ok=True)
    os.chdir(directory)
    os.environ.pop("TF_CONFIG", None)
    if cluster:
        task = {"type": "worker", "index": index[0]}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": cluster}, "task": task})
        # A busy machine may stall for longer than TensorFlow waits for a worker's heartbeat.
        runtime = context.context()
        runtime.configure_coordination_service = partial(
            runtime.configure_coordination_service, heartbeat_timeout_in_ms=1000 * TIMEOUT_SECONDS
        )

    def save_result(name, value):
        print(f"{directory.name}: {name}, {time.process_time():.1f} s", file=sys.stderr, flush=True)
        Path(f"{name}.pickle").write_bytes(pickle.dumps(value))

    job(save_result, *index)


def _find_free_addresses():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]


def _run_processes(*calls):
    """Run processes side by side. When one fails, kill the others, as a scheduler would."""
    start = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn").Process
    processes = [start(target=_run_job, args=call) for call in calls]
    for process in processes:
        process.start()
    while running := [each.sentinel for each in processes if each.exitcode is None]:
        if any(each.exitcode for each in processes):
            for process in processes:
                process.kill()
        multiprocessing.connection.wait(running)
    return [process.exitcode for process in processes]


def main(directory, selected_names):
    gc.set_threshold(100_000)  # tracing makes so many objects that frequent collection is slow
    gc.freeze()
    codes = {}
    jobs = {
        "single": train_on_single_device,
        "single_resumed": resume_on_single_device,
        "mirrored": train_mirrored,
        "worker": train_worker,
        "worker_resumed": resume_worker,
    }
    for job_name, job in jobs.items():
        name = job_name.removesuffix("_resumed")
        if selected_names and name not in selected_names:
            continue
        if name == "worker":
            cluster = _find_free_addresses()
            calls = [(directory / f"worker{index}", job, cluster, index) for index in range(2)]
        else:
            calls = [(directory / name, job, None)]
        codes[job_name] = _run_processes(*calls)
    (directory / "codes.json").write_text(json.dumps(codes))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
