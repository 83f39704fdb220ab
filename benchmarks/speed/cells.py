"""One batch of our cells in `keras.layers.RNN`, beside baseline cells."""

import layers_keras
from layers_case import Case
from layers_fit import compare_case

MODELS = ("Elman", "IndRNN", "SC-LSTM", "MTA")


def measure_rows(options, wrap_cell=layers_keras.wrap_in_rnn):
    for model in MODELS:
        if options.only in model:
            case = Case(model, 48, 40, 100)
            cell = case.layer.cell
            networks = {"ours": wrap_cell(cell, getattr(cell, "initial_state", None))}
            for name, baseline in layers_keras.create_baseline_cells(model, case.weights).items():
                networks[name] = wrap_cell(baseline, getattr(baseline, "create_state", None))
            yield from compare_case(case, ("shuffled", "sorted"), networks, options, torch=False)
