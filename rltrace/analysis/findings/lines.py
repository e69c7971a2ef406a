"""Findings that sampled stacks sharpen, or that rest on them alone."""

from dataclasses import replace

from rltrace import phases
from rltrace.analysis import samples
from rltrace.analysis.findings.evidence import AVOIDABLE_SHARE, Finding, without
from rltrace.analysis.samples import HotLine
from rltrace.analysis.words import percent
from rltrace.model.run import Run

LINES_PER_FINDING = 3
RULE_OF_PHASE = {
    phases.ENV_STEP: "slow-env",
    phases.ENV_RESET: "slow-reset",
    phases.INFERENCE: "slow-inference",
    phases.CONNECTOR: "slow-connector",
    phases.CALLBACK: "slow-callback",
}


def with_lines(finding: Finding, hot: list[HotLine]) -> Finding:
    """Pointing at the hottest line of its phase, instead of at the top of a method."""
    own = [line for line in hot if line.phase == finding.phase][:LINES_PER_FINDING]
    # A rare stall is too small a part of the samples to be what they show.
    if not own or (finding.rule == "stall" and own[0].share_of_phase < 0.5):
        return finding
    return replace(finding, file=own[0].file, line=own[0].line, lines=own)


def from_samples_alone(run: Run) -> list[Finding]:
    hot = samples.hot_lines(run, run.processes)
    findings = []
    for phase, rule in RULE_OF_PHASE.items():
        first = next((line for line in hot if line.phase == phase), None)
        if first and (share := first.share / first.share_of_phase) >= AVOIDABLE_SHARE:
            who = first.role.replace("_", " ")
            message = f"{phase} takes about {percent(share)} of the {who}'s time"
            evidence = ["This is sampled. `rltrace run` gives exact figures, and settings to try."]
            findings.append(
                with_lines(Finding(rule, message, without(share), evidence, phase=phase), hot)
            )
    return findings
