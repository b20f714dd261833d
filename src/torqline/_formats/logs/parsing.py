"""A file to a `Log`: it is parsed once, and then cleaned and completed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from torqline._base.errors import TorqlineError
from torqline._formats.logs.channels import adjust
from torqline._formats.logs.drives import Transmission
from torqline._formats.logs.opening import open_recording
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.plausibility import Inspector
from torqline._formats.logs.recording import Recording
from torqline._formats.logs.signals import Signals
from torqline._log.findings import Findings
from torqline._log.log import Log
from torqline._log.mending import in_order
from torqline._log.preparation import automatic_cutoff, cleaned, completed, derived, typical_rate
from torqline._log.span import within
from torqline._log.storage import stored
from torqline._log.table import Block, Table
from torqline._log.turns import Unwrapper, turn_into_limits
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
    transmission, findings = Transmission(model, joints), Findings()
    recording = open_recording(name, model, transmission, options)
    table = Table.of(_blocks(recording, transmission, options, findings, progress), transmission.joint_axes)
    table, cells = cleaned(table, joints, recording.place, recording.planned, findings)
    (rate, uneven), cutoff = typical_rate(table.t), None
    if derived(cells):
        cutoff = automatic_cutoff(table, joints) if options.cutoff is None else float(options.cutoff) or None
    if options.cutoff and cutoff and 2 * cutoff >= rate:
        raise TorqlineError(
            f"a cutoff of {cutoff:g} Hz needs over twice that rate, and the log has {rate:.4g} Hz. "
            "Lower it, or give --cutoff 0 for no smoothing."
        )
    has_gaps = not recording.planned or bool(derived(cells))
    motion = completed(
        table, cells, joints, findings, cutoff=cutoff, span=options.span, has_gaps=has_gaps, size=chunk_rows
    )
    fields = vars(motion) | {
        "tau_from_current": motion.tau is not None and recording.effort_from_current,
        "tau_past_gear": motion.tau is not None and recording.effort_past_gear,
    }
    if payload := recording.payload:
        (fields["payload"],) = stored([payload.at(motion.t[window.core])] for window in windows(motion.t))
        fields["payload_frame"] = payload.frame
    log = Log(
        unchecked(**fields),
        joints,
        name,
        "",
        rate,
        list(findings),
        repairs=len(findings.mended),
        automatic_cutoff=options.cutoff is None,
        is_spline=recording.interpolated and "v" not in motion.derived and rate < _DENSE,
        signals=Signals(name, *recording.other_columns) if recording.other_columns else None,
        chunk_rows=chunk_rows,
    )
    log.summary = f"{name}: {'; '.join(_understood(log, recording, findings, uneven, options.cutoff))}"
    return log


def _blocks(
    recording: Recording,
    transmission: Transmission,
    options: LogOptions,
    findings: Findings,
    progress: Callable[[float], None],
) -> Iterator[Block]:
    """The rows in order, on the joints' side of the gears."""
    adjusted, joints = adjust(recording, transmission.joint_axes.currents, options), transmission.joints
    inspector, unwrapper = Inspector(recording, transmission, options, findings), Unwrapper(joints, findings)
    blocks: Iterator[Block] = (replace(x, values=adjusted(x.values)) for x in recording.blocks(findings))
    if options.span:
        blocks = within(blocks, options.span)
    for block in in_order(blocks, recording.place, recording.several_publishers, findings):
        block = replace(
            block, values=transmission.to_joints(block.values, recording.axes, recording.motor_side)
        )
        if not recording.planned:
            turn_into_limits(joints, block, findings)
        inspector.inspect(block)
        unwrapper.unwrap(block)
        yield block
        progress(block.done)


def _understood(
    log: Log, recording: Recording, findings: Findings, uneven: bool, asked_cutoff: float | None
) -> Iterator[str]:
    motion = log.motion
    yield from (recording.kind, *["motor side"] * recording.motor_side, *recording.understood)
    if motion.payload_frame:
        yield f"a payload at {motion.payload_frame!r}"
    if motion.tau_past_gear:
        yield "torques measured past the gear"
    yield f"about {float(f'{log.rate:.3g}'):g} Hz" if uneven else f"{log.rate:.5g} Hz"
    yield from findings.mended
    if motion.derived:
        what = " and ".join({"v": "velocities", "a": "accelerations"}[x] for x in motion.derived)
        chosen = " (automatic; --cutoff sets it)" * (asked_cutoff is None)
        how = f"with a cutoff of {motion.cutoff:g} Hz{chosen}" if motion.cutoff else "without smoothing"
        yield f"{what} derived {how}"
    elif asked_cutoff:
        yield "nothing to derive, so the cutoff is not used"
    if log.is_spline:
        yield "between the points, the motion is a trajectory controller's spline"
