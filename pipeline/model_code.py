"""The `model_code` stage: expose the source of `model.name=module:Class` to DVC under a fixed path.

`dvc.yaml` can neither derive a path from that name nor declare an optional dependency. So this
stage writes a directory of symbolic links, and DVC hashes their targets.
"""

import sys
from pathlib import Path

import yaml
from checkout import MODEL_DIRECTORIES, ROOT, WORKSPACE_ROOT

from socialrec.core.console import configure_console
from socialrec.core.errors import SocialrecError

OUTPUT_DIRECTORY = ROOT / "artifacts" / "model_code"


def find_source_files(model_name: str) -> dict[str, Path]:
    """Import the class, and return the loaded files of its package and of the checkout's modules.

    The keys are module names.
    """
    from socialrec.models.registry import load_model_class

    try:
        load_model_class(model_name)
    except SocialrecError as error:
        if WORKSPACE_ROOT.resolve() == ROOT:
            raise
        raise SocialrecError(
            f"{error}. With --temp or --queue, the module must be tracked: `git add` it"
        ) from error
    model_package = model_name.partition(":")[0].partition(".")[0]
    files = {}
    for name, module in list(sys.modules.items()):
        if file := vars(module).get("__file__"):
            package, path = name.partition(".")[0], Path(file)
            is_in_checkout = any(
                path == directory / f"{package}.py" or path.is_relative_to(directory / package)
                for directory in MODEL_DIRECTORIES
            )
            if is_in_checkout or package == model_package:
                files[name] = path
    return files


def link_source_files(model_name: str) -> None:
    """Create no links for a built-in model, whose package the stages list."""
    files = find_source_files(model_name) if ":" in model_name else {}
    OUTPUT_DIRECTORY.mkdir(parents=True)  # DVC has deleted it
    (OUTPUT_DIRECTORY / "modules.txt").write_text("\n".join(sorted(files)), "utf-8")
    for name, path in files.items():
        (OUTPUT_DIRECTORY / f"{name}.py").symlink_to(path)


if __name__ == "__main__":
    with configure_console():
        params = yaml.safe_load((ROOT / "params.yaml").read_bytes())
        link_source_files(str(params["model"]["name"]))
