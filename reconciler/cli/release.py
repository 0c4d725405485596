"""Defines the options of `reconciler release`, and prints the command's result."""

from typing import Annotated

from typer import Argument, Context, Option

from reconciler.cli import options, terminal
from reconciler.cli.connect import chip_targets, with_targets
from reconciler.core.errors import Failure
from reconciler.report.chip_result import chip_result_json, chip_result_text
from reconciler.report.hold import skipped_checks_json, skipped_checks_text


def release(
    invocation: Context,
    node: options.Node,
    chip: Annotated[str | None, Argument(metavar="[CHIP]", help=options.CHIP_HELP)] = None,
    skip_checks: Annotated[
        bool,
        Option(
            "--skip-checks",
            help="Return the node to service without its checks and its burn-in test. CHIP is then optional.",
        ),
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    slurm: options.Slurm = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Return a chip to service, after its burn-in test if a ChipPolicy has one.

    Ends a hold, an isolation after repeated faults, or the ManuallySeparateNPU state of the Device Plugin or
    ClusterD. Exits 1 if anything other than the test still keeps the chip out of service.
    """
    with terminal.reporting_failure(output):
        from reconciler.commands.release import release as release_on_targets
        from reconciler.commands.release import release_node

        selection = chip_targets(invocation, kubeconfig, context, slurm)
        if chip is not None:
            result = with_targets(
                selection, lambda targets: release_on_targets(targets, node, chip, skips_checks=skip_checks)
            )
            terminal.answer(
                output,
                chip_result_json(result),
                chip_result_text(result),
                result.findings,
                different=result.is_incomplete,
            )
        if not skip_checks:
            raise Failure("usage", f"no chip is given; name a chip of {node}, or give --skip-checks")
        skipped = with_targets(selection, lambda targets: release_node(targets, node))
        terminal.answer(
            output,
            skipped_checks_json(skipped),
            skipped_checks_text(skipped),
            skipped.findings,
            different=bool(skipped.closed_by),
        )
