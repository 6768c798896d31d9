"""The targets, as rows that set one of our figures against another."""

from race import OURS, PYTORCH, Contender, manifest, weights

F32_ERROR = 1e-4
# A peer with up to this many times our error counts as equally accurate.
EQUAL_ERROR = 1.1


def faster(case, ours, peer, target, unit="ms"):
    """Ours must be at least `target` times as fast."""
    return _row(
        case, ours, peer, unit, peer / ours, target, "at least", peer / ours >= target
    )


def within(case, ours, peer, target, unit="ms"):
    """Ours may be at most `target` times as much."""
    ratio = ours / peer
    return _row(case, ours, peer, unit, ratio, target, "at most", ratio <= target)


def _row(*values):
    keys = ("case", "ours", "peer", "unit", "ratio", "target", "sense", "met")
    return dict(zip(keys, values, strict=True))


def of_race(case, folder, reports, gpu):
    def best(suits, stage):
        times = {
            c: r["stages"][stage]["p50_ms"] for c, r in reports.items() if suits(c)
        }
        return min(times.items(), key=lambda pair: pair[1], default=None)

    def against(ours, title, peers, target, stage="cycle"):
        if not (mine := best(ours, stage)):
            return []
        error = reports[mine[0]]["action_error"]
        if not (theirs := best(lambda c: c.runtime != OURS and peers(c, error), stage)):
            return []
        name = f"{case.name} {stage}: {mine[0]} against {title}{theirs[0]}"
        return [faster(name, mine[1], theirs[1], target) | {"action_error": error}]

    def exact(contender):
        return contender.runtime == OURS and contender.precision == "f32"

    def reduced(contender):
        return contender.runtime == OURS and contender.precision != "f32"

    def only(runtime):
        return lambda contender, error: contender == Contender(runtime, "f32")

    def pytorch(contender, error):
        return contender.runtime in PYTORCH

    def as_accurate(contender, error):
        return reports[contender]["action_error"] <= max(EQUAL_ERROR * error, F32_ERROR)

    if gpu:
        return against(lambda c: c.runtime == OURS, "the best PyTorch, ", pytorch, 2)

    if case.size == "demo":
        rows = against(exact, "", only("eager"), 10)
        rows += against(
            exact, "the best plain ONNX, ", lambda c, e: not pytorch(c, e), 2
        )
    else:
        rows = against(exact, "", only("eager"), 2)
        rows += against(
            exact, "the best f32 peer, ", lambda c, e: c.precision == "f32", 1
        )
        rows += against(reduced, "the best PyTorch, ", pytorch, 2)
        rows += against(reduced, "", only("eager"), 5)
        rows += against(reduced, "the best peer as accurate, ", as_accurate, 2)

    sampler = manifest(folder / "f32")["sampler"]
    if (sampler["kind"], sampler.get("steps")) == ("ddpm", 100):
        for ours in (exact, reduced):
            rows += against(ours, "", only("onnxruntime"), 2, "plan")
            rows += against(ours, "", only("eager"), 6, "plan")

    for contender, report in reports.items():
        if contender.runtime == OURS:
            allowed = (
                1.3 * sum(weights(folder / contender.precision).values()) / 1e6 + 150
            )
            name = f"{case.name} peak memory: {contender} against 1.3x weights + 150 MB"
            rows.append(
                within(name, report["peak_memory_bytes"] / 1e6, allowed, 1, "MB")
            )
    return rows
