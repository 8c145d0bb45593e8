"""Keep private input files out of git.

After each stage, even a skipped one, `dvc exp run` adds every dependency inside the repository to
the experiment's commit, unless git ignores it. A stage that fails adds nothing. So the download
stage fails under `dvc repro` too: had it succeeded there, an experiment would skip it.
"""

import os
from pathlib import Path

from scmrepo.exceptions import SCMError
from scmrepo.git import Git

from socialrec.core.errors import SocialrecError
from socialrec.data.catalog import BUILT_IN_CATALOG


def check_source_is_ignored(source: Path, root: Path) -> None:
    """Raise if an experiment would commit a file of `source` that git does not track yet."""
    path = Path(os.path.normpath(root / source))  # like DVC, without resolving symbolic links
    if path == BUILT_IN_CATALOG or source.is_absolute() or not path.is_relative_to(root):
        return
    try:
        repository = Git(str(root), backends=["dulwich"])  # the back end that DVC adds files with
    except SCMError:
        return  # with core.no_scm there is no git repository, and no experiment
    files = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    for file in sorted(files) if path.is_dir() else [path]:
        if not (repository.is_ignored(str(file)) or repository.is_tracked(str(file))):
            raise SocialrecError(
                f"data.source has {file.relative_to(root)}, which git does not ignore, so "
                "`dvc exp run` would commit it. Move the data to private/, list it in .gitignore, "
                "or give an absolute path. If the file is public, `git add` it"
            )
