"""The list of supported forges, which defines the valid values of --forge and --webhook."""

from reconciler.forges.forge import Forge
from reconciler.forges.gitea import Gitea
from reconciler.forges.gitee import Gitee
from reconciler.forges.github import GitHub
from reconciler.forges.gitlab import GitLab

# CI systems are detected in this order. Gitea's runner also sets GitHub's variables, so Gitea is first.
FORGES: dict[str, Forge] = {forge.name: forge for forge in (Gitea(), GitHub(), GitLab(), Gitee())}
