"""A file to a `Log`: it is parsed once, and then cleaned and completed."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from torqline._base.errors import TorqlineError
from torqline._base.options import option
from torqline._formats.logs.drives import Transmission
from torqline._formats.logs.opening import reader_of
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.plausibility import check_plausible
from torqline._formats.logs.reader import LogReader, Reading
from torqline._log import ordering
from torqline._log.log import Log
from torqline._log.preparation import automatic_cutoff, cleaned, completed, typical_rate
from torqline._log.samples import Samples
from torqline._log.storage import stored
from torqline._log.turns import turned_into_limits, unwrapped
from torqline._log.windows import windows
from torqline._model.model import Joint, Model
from torqline._motion.trajectory import unchecked

_DENSE = 60.0  # Hz; a plan with more points a second needs no interpolation


def parsed(
    name: str,
    model: Model,
    joints: Sequence[Joint],
    options: LogOptions,
    chunk_rows: int,
    progress: Callable[[float], None],
) -> Log:
    if not joints:
        raise TorqlineError(f"{model.name} has no joint that a log could move. Check the robot file.")
    reader = reader_of(name, Reading(name, model, Transmission(model, joints), options, progress))
    # A spline needs its points outside the span too. `Log.between` cuts it.
    findings, span = reader.findings, None if reader.is_spline else options.span
    samples = ordering.in_order(_samples(reader, span), reader.slack, findings)
    if not reader.planned:
        samples = turned_into_limits(samples, joints, findings)
    check_plausible(samples, reader)
    samples, cells = cleaned(unwrapped(samples, joints, findings), joints, reader.planned, findings)

    (rate, uneven), cutoff = typical_rate(samples.t), None
    if cells.derived:
        cutoff = (
            automatic_cutoff(samples, joints) if options.cutoff is None else float(options.cutoff) or None
        )
    if options.cutoff and cutoff and 2 * cutoff >= rate:
        cause = f"a cutoff of {cutoff:g} Hz needs over twice that rate, and the log has {rate:.4g} Hz."
        raise TorqlineError(
            cause, code="low-rate", fix=f"Lower it, or give {option('cutoff', 0)} for no smoothing."
        )
    has_gaps = not reader.planned or bool(cells.derived)
    motion = completed(
        samples, cells, joints, findings, cutoff=cutoff, span=span, has_gaps=has_gaps, size=chunk_rows
    )
    fields = vars(motion) | {
        "tau_from_current": motion.tau is not None and reader.effort_from_current,
        "tau_past_gear": motion.tau is not None and reader.effort_past_gear,
    }
    if payload := reader.payload:
        (fields["payload"],) = stored([payload.at(motion.t[window.core])] for window in windows(motion.t))
        fields["payload_frame"] = payload.frame
    log = Log(unchecked(**fields), joints, name, "", rate, list(findings), len(findings.mended))
    log.automatic_cutoff, log.signals, log.chunk_rows = options.cutoff is None, reader.signals, chunk_rows
    log.is_spline = reader.is_spline and "v" not in motion.derived and rate < _DENSE
    log.summary = f"{name}: {'; '.join(_understood(log, reader, uneven))}"
    return log


def _samples(reader: LogReader, span: tuple[float, float] | None) -> Samples:
    """The whole file or its span, on the joints' side of the gears."""
    to_joints, blocks = reader.reading.transmission.to_joints, reader.adjusted_blocks()
    if span:
        blocks = ordering.near_span(blocks, *span)
    blocks = (ordering.without_empty_rows(block, reader.findings) for block in blocks)
    blocks = (to_joints(block, reader.motor_side, reader.has_currents) for block in blocks if len(block.t))
    if first := next(blocks, None):
        samples = Samples.joined(chain([first], blocks))
        if len((samples := ordering.with_sound_margins(samples, *span) if span else samples).t):
            return samples
    cause = "there are no rows with a time and a joint's position."
    raise TorqlineError(cause, code="no-rows", fix="Check that the file is whole.")


def _understood(log: Log, reader: LogReader, uneven: bool) -> Iterator[str]:
    motion = log.motion
    yield from (reader.kind, *["motor side"] * reader.motor_side, *reader.understood)
    if motion.payload_frame:
        yield f"a payload at {motion.payload_frame!r}"
    if motion.tau_past_gear:
        yield "torques measured past the gear"
    yield f"about {float(f'{log.rate:.3g}'):g} Hz" if uneven else f"{log.rate:.5g} Hz"
    yield from reader.findings.mended
    if motion.derived:
        what = " and ".join({"v": "velocities", "a": "accelerations"}[x] for x in motion.derived)
        chosen = f" (automatic; {option('cutoff')} sets it)" * log.automatic_cutoff
        how = f"with a cutoff of {motion.cutoff:g} Hz{chosen}" if motion.cutoff else "without smoothing"
        yield f"{what} derived {how}"
    elif reader.options.cutoff:
        yield "nothing to derive, so the cutoff is not used"
    if log.is_spline:
        yield "between the points, the motion is a trajectory controller's spline"
