"""Defines the options of `reconciler release`, and prints the command's result."""

from reconciler.cli import options, terminal
from reconciler.cli.connect import with_cluster
from reconciler.report.hold import hold_result_json, release_text


def release(
    node: options.Node,
    chip: options.Chip,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Return a chip to service.

    Ends a hold, an isolation after repeated faults, or the Device Plugin's ManuallySeparateNPU state. Exits 1
    if the chip is still out of service.
    """
    with terminal.reporting_failure(output):
        from reconciler.commands.release import release_chip

        result = with_cluster(kubeconfig, context, lambda client: release_chip(client, node, chip))
        terminal.answer(
            output,
            hold_result_json(result),
            release_text(result),
            result.findings,
            different=bool(result.isolations or result.remaining_faults),
        )
