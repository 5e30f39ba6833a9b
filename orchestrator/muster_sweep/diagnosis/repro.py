"""The command that reruns one case."""

from muster import Device, Instance
from muster.model.instance import InstanceStep
from muster.terminal import command_line
from muster_sweep.cases.case import Case


def repro_command(instance: Instance, device: Device, case: Case) -> str:
    callees = [step.callee for step in instance.all_steps() if isinstance(step, InstanceStep) and step.callee]
    sources = [
        ("--plugin", i.plugin) if i.plugin else ("--pack", i.file)
        for i in (instance, *callees)
        if i.plugin or i.file
    ]
    options = [word for source in dict.fromkeys(sources) for word in source]
    options += ["--device", str(device)] * bool(device.index) + ["--case", str(case)]
    name = f"{instance.pack}/{instance.name}" if instance.plugin or len(set(sources)) > 1 else instance.name
    return command_line(
        ["muster", "repro", *((*options, "--", name) if name[0] == "-" else (name, *options))]
    )
