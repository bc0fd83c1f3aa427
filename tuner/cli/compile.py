"""tuner compile"""

from tuner.cli.options import AsJson, OperatorFiles, ResultsDevice, ResultsFiles, TableToWrite
lazy from tuner.cli.inputs import operators_in, read_results
lazy from tuner.cli.output import name_device, print_json, print_table, say
lazy from tuner.compiler import summaries
lazy from tuner.compiler.updating import merge_records
lazy from tuner.operators.problems import spelled
lazy from tuner.tables import read_table
lazy from tuner.units import ratio


def compile(
    results: ResultsFiles = None,
    table: TableToWrite = None,
    device: ResultsDevice = None,
    operators: OperatorFiles = None,
    as_json: AsJson = False,
) -> None:
    """Compile results into a table, merging with what it holds."""
    paths, records = read_results(results, device)
    devices = {record.trial.device.key: record.trial.device for record in records}
    if device and len(devices) > 1:
        raise ValueError(f"--device {device!r} must name one device, not {' and '.join(devices)}")
    if not (written := merge_records(records, table, operators_in(operators))):
        raise ValueError(f"there is no timing in {', '.join(map(str, paths))}, so no table was written")
    rows = []
    for path in written:
        compiled = read_table(path)
        name_device(compiled.device, as_json)
        rows += [
            {"table": path, "device": compiled.device.key, "operator": each.operator, **each.kind}
            | {"problems": each.tuned, "gain": each.gain}
            | {"quality": each.quality and each.quality._asdict()}
            for each in summaries(compiled)
        ]
        if not as_json:
            print_table(
                ["operator", "kind", ">problems", ">speedup", ">unseen: mean", ">5th percentile"],
                (
                    [each.operator, spelled(each.kind), each.tuned, ratio(each.gain)]
                    + ([f"{share:.0%}" for share in each.quality[:2]] if each.quality else ["-", "-"])
                    for each in summaries(compiled)
                ),
            )
        say(f"Table: {path} ({len(compiled.entries):,} problems)", stderr=as_json)
    if as_json:
        print_json(rows)
