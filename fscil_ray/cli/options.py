"""Options that several commands share."""

from typing import Annotated

from typer import Option

DATA_HELP = (
    "A folder of class folders, or a table (CSV, Excel, a tool's export) of paths and labels."
)
OUT_HELP = "A folder or a URI such as s3://bucket/runs/a. The same command resumes."
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any setting, such as train.epochs=10. Repeatable."),
]
Address = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="Join this Ray cluster, or with 'auto' this machine's."),
]
Wait = Annotated[
    str | None,
    Option(metavar="TIME", help="Wait this long for an autoscaler's nodes, such as 20m."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
BackboneName = Annotated[
    str | None,
    Option(metavar="NAME", help="Any timm name. Default: DINOv2-S for calibrated, else resnet18."),
]
ConfigFile = Annotated[str | None, Option(metavar="FILE", help="Settings as YAML.")]
Preset = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="'fast' is two to four times as quick, and less accurate. 'accurate' trains, and "
        "wants a GPU or some hours.",
    ),
]
Force = Annotated[
    bool, Option("--force", help="Replace a file even if someone has made or changed it.")
]
UseCache = Annotated[
    bool, Option("--cache/--no-cache", help="Reuse what earlier commands computed, or nothing.")
]
Trackers = Annotated[
    list[str] | None,
    Option("--log", metavar="TOOL", help="Also send the curves to mlflow or wandb."),
]
