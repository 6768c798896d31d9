"""A policy's loop in Python, as a careful user would write it round any runtime.

`xp` is NumPy or PyTorch. Whatever can be computed ahead is, and nothing is copied that
need not be.
"""

import math
import tomllib

import numpy as np
from safetensors import safe_open


class Loop:
    def __init__(self, bundle, graphs, xp):
        self.manifest = manifest = tomllib.loads((bundle / "policy.toml").read_text())
        self.graphs, self.xp = graphs, xp
        with safe_open(bundle / "reference.safetensors", "np") as file:
            self.reference = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118

        self.scaling = {
            table: [self.array(manifest[table][key]) for key in ("offset", "scale")]
            for table in ("state", "action")
        }
        timing = manifest["timing"]
        rows = timing.get("past", 0) + timing["horizon"]
        self.shape = (1, rows, len(manifest["action"]["names"]))
        self.steps = [
            (self._timed(time), update)
            for time, update in _schedule(manifest["sampler"], xp)
        ]

        self.instructed = {}
        if "instruct" in graphs:
            tokens = self.reference["tokens"]
            mask = self.array(tokens != manifest["language"]["pad"])
            self.instructed = graphs["instruct"](
                {"tokens": xp.asarray(tokens), "mask": mask}
            )
        self.reset()

    def array(self, values):
        return self.xp.asarray(np.asarray(values, np.float32))

    def _timed(self, time):
        timed = {"time": self.array([time])}
        if "time" in self.graphs:
            timed |= {k: v + 0 for k, v in self.graphs["time"](timed).items()}
        return timed

    def reset(self):
        self.step, self.held, self.banks = 0, {}, {}
        for entry in self.manifest["memory"]:
            shape = self.graphs["remember"].shapes[entry["input"]]
            if entry["kind"] == "cache":
                shape = (self.manifest["timing"]["max_steps"], *shape[1:])
            self.held[entry["input"]] = self.array(np.zeros(shape, np.float32))
            self.banks[entry["input"]] = [], []

    def tick(self, images, state):
        offset, scale = self.scaling["state"]
        values = {
            f"image.{name}": self.xp.asarray(view[None])
            for name, view in images.items()
        }
        values |= {
            "state": (self.array(state[None]) - offset) / scale,
            **self.instructed,
        }
        if "encode" in self.graphs:
            values |= self.graphs["encode"](values)
        if "remember" in self.graphs:
            values |= self.graphs["remember"](values | self._read())
            self._write(values)
        self.values = values

    def _read(self):
        read = dict(self.held)
        for entry in self.manifest["memory"]:
            name = entry["input"]
            if entry["kind"] == "cache":
                read[name] = read[name][: self.step]
            elif entry["kind"] == "bank":
                long, short = self.banks[name]
                count = len(long) + len(short)
                read[name] = self.xp.concatenate([*long, *short, read[name][count:]])
                read[f"{name}.mask"] = self.array(np.arange(len(read[name])) < count)
        return read

    def _write(self, values):
        for entry in self.manifest["memory"]:
            name, output = entry["input"], values[entry["output"]]
            if entry["kind"] == "carry":
                self.held[name] = output
            elif entry["kind"] == "cache":
                self.held[name][self.step] = output[0]
            else:
                self._consolidate(entry, *self.banks[name])
                self.banks[name][1].append(output + 0)
        self.step += 1

    def _consolidate(self, entry, long, short):
        if len(short) < entry["short"]:
            return
        leaving = self.xp.concatenate(short[: entry["group"]])
        del short[: entry["group"]]
        if len(long) == entry["long"]:
            tokens = self.xp.concatenate(long)
            unit = tokens / ((tokens * tokens).sum(1) ** 0.5)[:, None]
            place = int((unit[:-1] * unit[1:]).sum(1).argmax())
            long[place : place + 2] = [(long[place] + long[place + 1]) / 2]
        long.append(self.graphs["summarise"]({"tokens": leaving})["summary"] + 0)

    def plan(self, noise):
        """From `noise` [draws, rows, joints] to the chunk in joint units, on the host."""
        known = self.values
        if "condition" in self.graphs:
            known = known | self.graphs["condition"](known)

        noise = self.array(noise).reshape(self.draws())
        x = noise[:1]
        for index, (timed, update) in enumerate(self.steps, 1):
            (given,) = self.graphs["denoise"](known | timed | {"x": x}).values()
            x = update(x, given, noise[index : index + 1])
        offset, scale = self.scaling["action"]
        return np.array((x[0] * scale + offset).tolist())

    def draws(self):
        sampler = self.manifest["sampler"]
        return (sampler["steps"] if sampler["kind"] == "ddpm" else 1, *self.shape[1:])

    def action_error(self):
        """The largest over the reference episode, in normalised units."""
        self.reset()
        reference, errors = self.reference, []
        names = [camera["name"] for camera in self.manifest["cameras"]]
        for step, state in enumerate(reference["state"]):
            self.tick({name: reference[f"image.{name}"][step] for name in names}, state)
            for plan in np.flatnonzero(reference["plan_step"] == step):
                noise = (
                    reference["noise"][plan]
                    if "noise" in reference
                    else np.zeros(self.draws())
                )
                gaps = self.plan(noise) - reference["actions"][plan]
                errors.append(np.abs(gaps / self.manifest["action"]["scale"]).max())
        self.reset()
        return float(max(errors))


def _schedule(sampler, xp):
    """Each step's time, and its function from x, the denoiser's output and noise to x."""
    if sampler["kind"] == "direct":
        return [(0, lambda x, given, noise: given)]
    count = sampler["steps"]
    if sampler["kind"] == "euler":
        return [
            (n / count, lambda x, given, noise: x + given / count) for n in range(count)
        ]

    assert sampler["schedule"] == "squaredcos_cap_v2" and not sampler.get("eta")
    total = sampler["train_steps"]
    curve = np.cos((np.arange(total + 1) / total + 0.008) / 1.008 * math.pi / 2) ** 2
    kept = np.cumprod(1 - np.minimum(1 - curve[1:] / curve[:-1], 0.999)).tolist()
    stride = total // count
    return [
        (time, _diffusion(sampler, xp, kept[time], kept[time - stride] if time else 1))
        for time in range((count - 1) * stride, -1, -stride)
    ]


def _diffusion(sampler, xp, now, before):
    beta = 1 - now / before
    to_clean, to_x = (
        before**0.5 * beta / (1 - now),
        (1 - beta) ** 0.5 * (1 - before) / (1 - now),
    )
    deviation = (beta * (1 - before) / (1 - now)) ** 0.5

    def update(x, given, noise):
        if sampler["prediction"] == "sample":
            clean = given
        else:
            clean = (x - (1 - now) ** 0.5 * given) / now**0.5
        clean = xp.clip(clean, -sampler["clip"], sampler["clip"])

        if sampler["kind"] == "ddim":
            assert sampler["prediction"] == "epsilon"
            return before**0.5 * clean + (1 - before) ** 0.5 * given
        mean = to_clean * clean + to_x * x
        return mean + deviation * noise if deviation else mean

    return update
