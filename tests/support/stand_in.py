"""GitHub, GitLab and Gitee, as far as their manuals describe the few routes that we use."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN, US = "canary-token-81c2", {"id": 1, "login": "github-actions[bot]", "type": "Bot"}
_PAGE = 20
_ROUTES = {
    "github": (
        "/api/v3",
        "/repos/o/r",
        "/pulls/7",
        "/issues/7/comments",
        "PATCH /issues/comments/",
        "/statuses/",
    ),
    "gitlab": (
        "/api/v4",
        "/projects/(o%2Fr|42)",
        "/merge_requests/7",
        "/merge_requests/7/notes",
        "PUT /merge_requests/7/notes/",
        "/statuses/",
    ),
    "gitee": (
        "/api/v5",
        "/repos/o/r",
        "/pulls/7",
        "/pulls/7/comments",
        "PATCH /pulls/comments/",
        "/check-runs",
    ),
}
_STATES = {
    "github": "pending success failure error",
    "gitlab": "pending running success failed",
    "gitee": "in_progress success failure",
}


class StandIn:
    def __init__(self, forge):
        self.forge, self.head, self.is_down = forge, "", False
        self.comments, self.statuses = [], []  # each status is a commit, a name and a state
        self.url = ""

    @contextmanager
    def serving(self):
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                url = urlsplit(self.path)
                code, answer = stand_in.answer(
                    self.command, url.path, dict(parse_qsl(url.query)), self.headers, body
                )
                self.send_response(code)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_GET = do_POST = do_PUT = do_PATCH = serve  # noqa: N815

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            yield self
            server.shutdown()

    def add(self, text, author):
        self.comments.append(
            {"id": len(self.comments), "body": text, "author" if self.forge == "gitlab" else "user": author}
        )

    def answer(self, method, path, query, headers, body):
        api, project, pull, comments, edit, status = _ROUTES[self.forge]
        given = (
            query.get("access_token")
            if self.forge == "gitee"
            else headers.get("Authorization", "").removeprefix("Bearer ")
        )
        if self.is_down or given != TOKEN:
            return 503 if self.is_down else 401, {"message": f"no {given}"}
        if path == f"{api}/user":
            return (403, {}) if self.forge == "github" else (200, US)
        request = f"{method} {re.sub(f'^{api}{project}', '', path)}"
        if len(body.get("body", "")) > 65_536 or len(body.get("description", "")) > 140:
            return 422, {}
        if request == f"GET {pull}":
            return 200, {"sha": self.head} if self.forge == "gitlab" else {"head": {"sha": self.head}}
        if request == f"GET {comments}":
            return 200, self.comments[(int(query["page"]) - 1) * _PAGE :][:_PAGE]
        if request == f"POST {comments}":
            self.add(body["body"], US)
            return 201, self.comments[-1]
        if request.startswith(edit):
            return 200, self.comments[int(request.removeprefix(edit))].update(body)
        return (
            self._set(request.removeprefix(f"POST {status}"), body)
            if request.startswith(f"POST {status}")
            else (404, {})
        )

    def _set(self, commit, body):
        state = body.get("state") or body.get("conclusion") or body["status"]
        found = commit or body["head_sha"], body["context" if self.forge == "github" else "name"], state
        if state not in _STATES[self.forge].split():
            return 422, {}
        if self.forge == "gitlab" and state == "running" and self.statuses[-1:] == [found]:
            return 400, {"message": "Cannot transition status via :run from :running"}
        return 201, self.statuses.append(found)
