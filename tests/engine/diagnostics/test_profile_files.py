"""The page and the trace of a profile. Times are checked only for their order."""

import base64
import configparser
import hashlib
import json
import os
import re
import shutil
import subprocess
import unittest
from collections import defaultdict
from html.parser import HTMLParser
from unittest import mock

import staticflow as paddle
from staticflow import nn, profiler, static
from staticflow._engine.diagnostics import timeline
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.cli.test_cli import ROOT
from tests.cli.test_commands import PlanCommandTestCase
from tests.support.models import WIDTH, Model, on, samples, strategy

MARKUP = "<img src=x onerror='document.title=1'><!--<script>$data\"&amp;\u2028"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], defaultdict(list)
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if data.strip():
            self.texts[self.tags[-1][0]].append(data)


def wide_stages(x, y):
    for stage in range(2):
        with on(stage):
            x = nn.Linear(500, WIDTH)(paddle.tanh(nn.Linear(WIDTH, 500)(x)))
    return x.mean()


class ProfileTestCase(PlanCommandTestCase):
    def profile(self, model, chosen):
        model.compile(chosen)
        rows = compilation_of(model.program).count * chosen.get_option("micro_batch_size")
        with profiler.profile() as self.report:
            model.run(samples(rows))

    def lanes(self):
        """Return the trace's events for each IPU."""
        self.report.save_trace(self.directory / "trace.json")
        lanes = defaultdict(list)
        for event in json.loads((self.directory / "trace.json").read_text())["traceEvents"]:
            lanes[event["pid"]].append(event)
        return {events[0]["args"]["name"]: events for events in lanes.values()}


def slices(events, *categories):
    return [event for event in events if event.get("cat") in categories]


def interval(event):
    return round(1000 * event["ts"]), round(1000 * (event["ts"] + event["dur"]))


class TraceTest(ProfileTestCase):
    def test_the_passes_follow_the_schedule(self):
        orders = {
            "1f1b": ("f0 f1 b0 f2 b1 b2 u", "f0 b0 f1 b1 f2 b2 u"),
            "gpipe": ("f0 f1 f2 b0 b1 b2 u",) * 2,
            "zero_bubble": ("f0 f1 b0 f2 b1 b2 u", "f0 b0 f1 b1 w0 f2 b2 w1 w2 u"),
        }
        for schedule, expected in orders.items():
            self.profile(Model(wide_stages), strategy(2, True, A=3, pipeline_schedule=schedule))
            first, last = (
                {re.sub(r"\B\D+", "", x["name"]): interval(x) for x in slices(events, "pass")}
                for events in self.lanes().values()
            )
            self.assertEqual((" ".join(first), " ".join(last)), expected)
            for m in range(3):
                self.assertLessEqual(first[f"f{m}"][1], last[f"f{m}"][0])
                self.assertLessEqual(last[f"b{m}"][1], first[f"b{m}"][0])

    def test_passes_and_bubbles_fill_each_lane_and_hold_its_kernels(self):
        self.profile(Model(), strategy(3, True, B=2, A=5, R=2))
        lanes, ends = self.lanes(), set()
        self.assertEqual(list(lanes), [f"IPU {i}, replica {r}" for r in (0, 1) for i in (0, 1, 2)])
        for events in lanes.values():
            starts, finishes = zip(*map(interval, slices(events, "pass", "bubble")), strict=True)
            self.assertEqual(starts, (0, *finishes[:-1]))
            ends.add(finishes[-1])
            passes = [interval(x) for x in slices(events, "pass")]
            for start, end in map(interval, slices(events, "kernel")):
                self.assertTrue(any(a <= start <= end <= b for a, b in passes))
        self.assertEqual(len(ends), 1)
        drawn = sum(len(slices(events, "kernel")) for events in lanes.values())
        self.assertEqual(2 * drawn, sum(kernel.calls for kernel in self.report.kernels))

    def test_memory_holds_the_activations_in_flight(self):
        weights, activation = 4 * (2 * 500 * WIDTH + 500 + WIDTH), 4 * 8 * 500
        for options, in_flight in [
            ({}, 2),
            ({"pipeline_schedule": "gpipe"}, 6),
            ({"auto_recomputation": 3}, 0),
        ]:
            model = Model(wide_stages)
            self.profile(model, strategy(2, True, A=6, rows=8, **options))
            levels = [x["args"] for x in self.lanes()["IPU 0"] if x["ph"] == "C"]
            self.assertEqual(max(x["in flight"] for x in levels) // activation, in_flight, options)
            self.assertEqual(levels[-1]["in flight"] + levels[-1]["temporaries"], 0)
            self.assertEqual(levels[0]["lasting"] // weights, 2)
            limit = max(sum(x.values()) for x in levels) - 1
            with self.assertRaises(MemoryError):
                model.compile(strategy(2, True, A=6, rows=8, device_memory_limit=limit, **options))

    def test_a_long_update_keeps_all_passes_and_the_first_kernels(self):
        self.profile(Model(), strategy(A=40))
        with mock.patch.object(timeline, "MAX_KERNEL_SPANS", 100):
            (events,) = self.lanes().values()
        self.assertEqual(len(slices(events, "pass")), 2 * 40 + 1)
        self.assertIn(len(slices(events, "kernel")), range(50, 120))

    def test_branches_loops_and_host_calls(self):
        def forward(x, y):
            x = static.nn.cond(x.abs().sum() < 0, lambda: paddle.exp(x), lambda: paddle.sin(x))
            (_, x) = static.nn.while_loop(
                lambda i, x: i < 3, lambda i, x: (i + 1, paddle.tanh(x)), [paddle.zeros([1]), x]
            )
            return static.py_func(abs, x, x.block.create_var(shape=x.shape, dtype=x.dtype))

        self.profile(Model(forward, None), strategy(B=2, training=False))
        names = [x["name"] for x in slices(self.lanes()["IPU 0"], "kernel")]
        counts = [sum(op in name for name in names) for op in ("exp", "sin", "tanh", "py_func")]
        self.assertEqual(counts, [0, 2, 2, 2])

    def test_nothing_ran(self):
        with profiler.profile() as report, self.assertRaisesRegex(RuntimeError, "Executor.run"):
            report.save_html(self.directory / "page.html")


class PageTest(ProfileTestCase):
    def page(self, name):
        """Save the profile of a model whose file, and whose title, have this name."""
        forward = eval(compile("lambda x, y: x.tanh().mean()", name, "eval"))
        self.profile(Model(forward, None), strategy(training=False))
        self.report.save_html(self.directory / "page.html", f"</title></script>{name}")
        return Page((self.directory / "page.html").read_text("utf-8"))

    def test_names_stay_text(self):
        plain, marked = self.page("plain.py"), self.page(MARKUP)
        self.assertEqual([tag for tag, _ in marked.tags], [tag for tag, _ in plain.tags])
        self.assertEqual(marked.texts["h1"], [f"</title></script>{MARKUP}"])
        self.assertIn(f"{MARKUP}:1 ", "".join(marked.texts["small"]))
        data, _ = marked.texts["script"]
        self.assertNotIn("<", data)
        self.assertEqual(json.loads(data)["kernels"][0][1], f"{MARKUP}:1")
        self.assertEqual(slices(self.lanes()["IPU 0"], "kernel")[0]["args"]["source"][:-2], MARKUP)

    def test_it_loads_nothing_and_runs_only_its_own_script(self):
        page = self.page("plain.py")
        self.assertFalse([tag for tag, attrs in page.tags if attrs.keys() & {"src", "href"}])
        (policy,) = [attrs["content"] for _, attrs in page.tags if "http-equiv" in attrs]
        digest = base64.b64encode(hashlib.sha256(page.texts["script"][1].encode()).digest())
        self.assertRegex(policy, f"^default-src 'none';.*'sha256-{re.escape(digest.decode())}'$")

    @unittest.skipUnless(shutil.which("chromium"), "needs Chromium")
    def test_a_browser_draws_it(self):
        self.page(MARKUP)
        flags = ["headless", "disable-gpu", "disable-background-networking", "dump-dom"]
        flags += ["disable-component-update", "disable-sync", "disable-quic", "no-first-run"]
        flags += [f"user-data-dir={self.directory / 'browser'}"]
        flags += ["no-sandbox"] * (os.geteuid() == 0)
        command = ["chromium", *[f"--{x}" for x in flags], (self.directory / "page.html").as_uri()]
        page = Page(subprocess.run(command, capture_output=True, text=True, timeout=120).stdout)
        self.assertEqual(["width" in x for tag, x in page.tags if tag == "canvas"], [True, True])
        self.assertIn(MARKUP, page.texts["title"][0])

    def test_every_data_file_is_declared_for_the_wheel(self):
        setup, declared = configparser.ConfigParser(), set()
        setup.read(ROOT / "setup.cfg")
        for package, patterns in setup["options.package_data"].items():
            for pattern in patterns.split(","):
                declared.update(ROOT.joinpath(*package.split(".")).glob(pattern.strip()))
        files = {x for x in (ROOT / "staticflow").rglob("[!.]*") if x.is_file()}
        self.assertEqual({x for x in files if x.suffix not in (".py", ".pyc")} - declared, set())


class CommandTest(PlanCommandTestCase):
    def test_it_writes_both_files(self):
        line = "profile model.py:training --num-ipus 2 --pipeline --accumulation 3"
        self.assertRegex(self.succeed(line), r"(?s)IPU 1 .*model.py:\d+ .*Wrote profile.html")
        facts = json.loads(self.succeed(f"{line} -o out/a.html --runs 2 --json"))
        self.assertEqual((facts["runs"], [x["stages"] for x in facts["ipus"]]), (2, [[0], [1]]))
        self.assertEqual({x.name for x in self.directory.glob("out/*")}, {"a.html", "a.trace.json"})
        self.assert_fails(f"{line} -o a --trace ./a", "cannot both be a")
