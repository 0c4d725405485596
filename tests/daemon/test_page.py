"""The status page, in a real browser."""

import asyncio
import os
import shutil
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import urllib3
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from reconciler.daemon.web.status_page import StatusPage
from reconciler.remediation.decision import decide
from reconciler.remediation.fleet import fleet
from reconciler.remediation.maintenance_progress import maintenance_progress
from reconciler.report.status_page import StatusSnapshot
from tests.support.objects import config_map, job, manifest, pool
from tests.support.planned_world import PlannedWorld
from tests.support.world import World

MARKUP = "<img src=x onerror=document.title='run'>"
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture
def browser():
    """A browser for one test. While it is open, no other event loop can run in this thread."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)("there is no chromium on PATH")
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_QUIET) as browser,
    ):
        yield browser


@contextmanager
def visiting(browser, url, **options):
    """Open a page, and fail if it has a script error or loads anything from another address."""
    page, problems = browser.new_page(viewport={"width": 1440, "height": 900}, **options), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith((url, "data:")) or problems.append(request.url))
    page.goto(url)
    yield page
    assert problems == []


def chip(page, node, number):
    return page.locator(f'[data-node="{node}"] [data-chip="{number}"]')


def test_it_follows_a_fault_and_a_pending_diff_and_text_stays_text(
    cli, cluster, repo, run, browser, monkeypatch
):
    monkeypatch.setenv("RECONCILER_STATUS_TOKEN", "s3cret 密")
    cluster.add_simulated_nodes("npu-1", "npu-2")
    secret = manifest("v1", "Secret", "s", stringData={"key": "one"})
    commit = (
        repo.write("a.yaml", pool(), job(replicas=3, faultScheduling="grace"))
        .write("b.yaml", config_map("a"), secret)
        .commit()
    )
    loop = run(repo, "--rev", "main").says("synced")
    for path in ("/", "/page/overview", "/page/detail?node=npu-1"):
        assert [loop.get(path).status, loop.get(path, Authorization="Bearer s3cret").status] == [401, 401]
    assert loop.get("/", Authorization="Bearer s3cret 密".encode()).status == 200

    with visiting(browser, loop.url, http_credentials={"username": "any", "password": "s3cret 密"}) as page:
        expect(page.locator(".application")).to_contain_text(f"synced{commit[:7]}")
        expect(page.locator("button.chip.used")).to_have_count(3)
        victim = cluster.until_running(3)[0]
        cluster.fail_at_once(victim)
        expect(page.locator(".timeline li.done")).to_contain_text(victim.name)
        page.locator("button.chip.unhealthy").click()
        for text in (
            f"{victim.node} {victim.chips[0]}",
            "SeparateNPU 80E3A201, reported by Device Plugin",
            victim.name,
        ):
            expect(page.locator("#detail")).to_contain_text(text)
        neighbour = cluster.until_running(3)[0]
        chip(page, neighbour.node, neighbour.chips[0].rpartition("-")[2]).click()
        expect(page.locator("#detail")).to_contain_text(f"{neighbour.name} Ready")

        cli.process("suspend", "--reason", MARKUP).expect(0)
        repo.write("b.yaml", config_map("a", key=MARKUP), secret | {"stringData": {"key": "CANARY"}}).commit()
        expect(page.locator(".diff")).to_contain_text(MARKUP)
        expect(page.locator(".diff")).to_contain_text("Secret")
        expect(page.locator("#findings")).to_contain_text(MARKUP)
        assert (page.locator("img").count(), page.title()) == (0, "npu-reconciler")
        assert not any(secret_text in page.content() for secret_text in ("CANARY", "Q0FOQVJZ"))
        loop.stop()
        expect(page.locator("#liveness")).to_contain_text("does not answer")


@contextmanager
def serving(world, *, on_loopback):
    cluster = world.cluster
    decision = decide(cluster, world.ledger, world.now)
    snapshot = StatusSnapshot(
        world.now,
        True,
        [],
        None,
        fleet(cluster, decision),
        decision.ledger,
        [],
        maintenance_progress(cluster, decision.ledger),
    )

    async def same_snapshot():
        return snapshot

    page, app, loop = (
        StatusPage(SimpleNamespace(snapshot=same_snapshot)),
        web.Application(),
        asyncio.new_event_loop(),
    )
    page.on_loopback = on_loopback
    app.add_routes(page.routes())
    runner, thread = web.AppRunner(app, shutdown_timeout=0.1), threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
        asyncio.run_coroutine_threadsafe(web.TCPSite(runner, "127.0.0.1", 0).start(), loop).result()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_at_a_thousand_nodes_a_fault_is_on_the_first_screen_and_no_name_is_truncated(browser):
    world = World(1000)
    world.fault("n987", 5)
    with serving(world, on_loopback=True) as url, visiting(browser, url) as page:
        expect(page.locator("button.chip")).to_have_count(8000)
        expect(chip(page, "n987", 5)).to_be_in_viewport()
        expect(chip(page, "n987", 5)).to_have_text("✗")
        assert min(chip(page, "n1", 0).bounding_box()[side] for side in ("width", "height")) >= 10
        assert page.locator(".label").evaluate_all(
            "all => all.every(box => box.scrollWidth <= box.clientWidth)"
        )
        assert page.locator("html").evaluate("box => box.scrollWidth <= box.clientWidth")
        page.locator("#filter").fill("n10")
        expect(page.locator(".node")).to_have_count(12)


def test_it_shows_the_progress_of_a_plan_and_which_node_is_drained(browser):
    world = PlannedWorld(version=MARKUP).serve("n2")
    world.failing.add(("n3", "install"))
    with serving(world.run(), on_loopback=True) as url, visiting(browser, url) as page:
        for text in (f"MaintenancePlan driver, version {MARKUP}failed", "1 of 3 nodes done", "kubectl logs"):
            expect(page.locator("#maintenance")).to_contain_text(text)
        expect(page.locator('[data-node="n3"] .note')).to_have_text("under maintenance; drained")
        page.locator('[data-node="n2"] .label').click()
        expect(page.locator("#detail")).to_contain_text(f"{MARKUP}: pending")


@pytest.mark.parametrize(
    ("on_loopback", "host", "status"),
    [
        (True, "localhost:1", 200),
        (True, "[::1]", 200),
        (True, "localhost.example.com", 403),
        (False, "localhost", 403),
    ],
    ids=["localhost", "IPv6 loopback", "foreign host name", "not listening on loopback"],
)
def test_with_no_token_it_is_shown_only_on_loopback(on_loopback, host, status):
    with serving(World(), on_loopback=on_loopback) as url:
        answers = [
            urllib3.request("GET", url + path, headers={"Host": host}) for path in ("/", "/page/overview")
        ]
    assert [answer.status for answer in answers] == [status, status]
