"""The corpora of the generators' benchmarks, and a model of each, trained with the defaults."""

import keras_topiccells as ktc

NAMES = ("restaurant", "laptop", "commongen")


def get_data_paths(name, split, options):
    """Return the one or two files of a split. CommonGen's public test set is its dev set."""
    if name != "commongen":
        return [options.data / "rnnlg" / name / f"{split}.json"]
    stem = "dev" if split == "test" else split
    return [options.data / name / f"{stem}.{side}.txt" for side in ("src", "tgt")]


def get_model_path(name, options):
    """Return the saved model's path. The first call trains it: 15 minutes for CommonGen."""
    path = options.cache / f"{name}.keras"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        if name == "commongen":
            ktc.TopicGenerator.train(*get_data_paths(name, "train", options), out=path)
        else:
            (train,), (valid,) = (
                get_data_paths(name, split, options) for split in ("train", "valid")
            )
            ktc.ActGenerator.train(train, valid=valid, out=path)
    return path
