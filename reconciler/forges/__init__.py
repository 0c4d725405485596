"""Internal. GitHub, GitLab, Gitea and Gitee."""
