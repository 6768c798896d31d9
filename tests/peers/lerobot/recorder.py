"""Writes datasets with LeRobot, and reads them back with it."""

import numpy as np
from lerobot.configs import RGBEncoderConfig
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.dataset_tools import delete_episodes


def write_dataset(folder, arrays, features, episodes, fps, encoder, file_mb):
    """`arrays` is an .npz of every frame. An episode is the list of its frames' tasks."""
    features = {key: f | {"shape": tuple(f["shape"])} for key, f in features.items()}
    dataset = LeRobotDataset.create(
        "tests/dataset",
        fps,
        features,
        root=folder,
        rgb_encoder=RGBEncoderConfig(**encoder),
        encoder_threads=1,
        data_files_size_in_mb=file_mb,
        video_files_size_in_mb=file_mb,
    )
    columns = {key: iter(values) for key, values in np.load(arrays).items()}
    for tasks in episodes:
        for task in tasks:
            frame = {key: next(columns[key]) for key in features}
            dataset.add_frame(frame | {"task": task})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def read_dataset(folder, keys, out):
    """Saves every frame's values of `keys` as an .npz."""
    dataset = LeRobotDataset("tests/dataset", root=folder, video_backend="pyav")
    frames = [dataset[index] for index in range(len(dataset))]
    np.savez(out, **{key: np.stack([frame[key] for frame in frames]) for key in keys})


def describe_dataset(folder):
    """Each episode's length and its first frame's task, and the statistics."""
    dataset = LeRobotDataset("tests/dataset", root=folder, video_backend="pyav")
    episodes = [
        [episode["length"], dataset[episode["dataset_from_index"]]["task"]]
        for episode in dataset.meta.episodes
    ]
    statistics = {
        key: {name: values.tolist() for name, values in figures.items()}
        for key, figures in dataset.meta.stats.items()
    }
    return {"episodes": episodes, "fps": dataset.fps, "statistics": statistics}


def without_episodes(folder, episodes, out):
    dataset = LeRobotDataset("tests/dataset", root=folder, video_backend="pyav")
    delete_episodes(dataset, episodes, out)
