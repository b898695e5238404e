"""IpuStrategy validates every option, reads it back, and ignores none in silence."""

import copy
import unittest

import numpy as np

from staticflow._engine.program import Program, program_guard
from staticflow._engine.strategy.ipu_strategy import check_strategy
from staticflow._engine.strategy.options import HARDWARE_HINTS, OPTIONS, SEMANTIC
from staticflow.optimizer import SGD
from staticflow.static import IpuStrategy

PIPELINED = {"num_ipus": 2, "enable_manual_shard": True, "enable_pipelining": True}
REPLICATED = {"num_ipus": 2, "enable_replicated_graphs": True, "replicated_graph_count": 2}
INFERENCE = {"is_training": False}


def strategy_with(options):
    strategy = IpuStrategy()
    strategy.set_options(options)
    return strategy


def snapshot(strategy):
    return {name: strategy.get_option(name) for name in [*OPTIONS, "custom_ops"]}


def another_scalar(default):
    """A valid value other than `default`, or None if the option is not a scalar."""
    match default:
        case bool():
            return not default
        case int():
            return 0 if default else 1
        case float():
            return 0.123456789012
        case str():
            return "other"
    return None


class ReadBackTest(unittest.TestCase):
    def test_every_scalar_reads_back_with_its_value_and_type(self):
        for name, option in OPTIONS.items():
            if (value := another_scalar(option.default)) is not None:
                with self.subTest(name):
                    self.assertEqual(IpuStrategy().get_option(name), option.default)
                    actual = strategy_with({name: value}).get_option(name)
                    self.assertEqual((actual, type(actual)), (value, type(value)))

    def test_numbers_become_plain_python_values(self):
        for name, given, expected in [
            ("loss_scaling", 128, 128.0),
            ("loss_scaling", np.float32(0.5), 0.5),
            ("num_ipus", np.int64(4), 4),
            ("enable_fp16", np.True_, True),
        ]:
            actual = strategy_with({name: given}).get_option(name)
            self.assertEqual((actual, type(actual)), (expected, type(expected)))

    def test_words_are_taken_as_people_spell_them(self):
        for name, expected, spellings in [
            ("pipeline_schedule", "1f1b", ["1F1B", " 1f-1b"]),
            ("pipeline_schedule", "gpipe", ["GPipe", "G-Pipe", "FThenB"]),
            ("pipeline_schedule", "interleaved", ["Interleaved", "Interleaved1F1B"]),
            ("pipeline_schedule", "zero_bubble", ["zero-bubble", "ZeroBubble", "Zero Bubble"]),
            ("accl1_type", "FLOAT16", ["float16", "half"]),
            ("weight_decay_mode", "l2_regularization", ["L2Regularization"]),
        ]:
            for spelling in spellings:
                self.assertEqual(strategy_with({name: spelling}).get_option(name), expected)
        halved = strategy_with({"partials_type_matmuls": "HALF"})
        self.assertTrue(halved.get_option("enable_half_partial"))

    def test_lists_append_and_dicts_merge(self):
        strategy = strategy_with({"dot_checks": ["Fwd0"], "engine_options": {"a": 1, "b": "x"}})
        strategy.set_options({"dot_checks": {"Fwd0", "Final"}, "engine_options": {"b": "y"}})
        self.assertEqual(strategy.get_option("dot_checks"), ["Fwd0", "Final"])
        self.assertEqual(strategy.get_option("engine_options"), {"a": 1, "b": "y"})

    def test_records_read_back_whole(self):
        name = "replicated_collectives_settings"
        self.assertEqual(
            strategy_with({name: {"merge_all_reduce_collectives": True}}).get_option(name),
            {
                "prepare_schedule_for_merging_collectives": False,
                "merge_all_reduce_collectives": True,
            },
        )

    def test_the_outer_fragment_has_one_schedule(self):
        name = "accumulate_outer_fragment"
        self.assertEqual(strategy_with({name: {0: [1]}}).get_option(name), {0: [1]})

    def test_values_are_not_shared_with_the_caller(self):
        given = {0: [1]}
        strategy = strategy_with({"accumulate_outer_fragment": given})
        given[0].append(2)
        strategy.get_option("accumulate_outer_fragment")[0].append(3)
        self.assertEqual(strategy.get_option("accumulate_outer_fragment"), {0: [1]})

    def test_manual_shard_is_a_view_of_the_graph_mode(self):
        strategy = strategy_with({"enable_manual_shard": True})
        self.assertEqual(strategy.get_option("virtual_graph_mode"), 1)
        strategy.set_options({"enable_manual_shard": True, "virtual_graph_mode": 2})
        self.assertFalse(strategy.get_option("enable_manual_shard"))

    def test_half_partials_cover_matmuls_and_convolutions(self):
        strategy = IpuStrategy()
        for enabled, partials in [(True, "half"), (False, "float")]:
            strategy.set_options({"enable_half_partial": enabled})
            self.assertEqual(strategy.get_option("partials_type_matmuls"), partials)
            self.assertEqual(strategy.get_option("convolution_options"), {"partialsType": partials})

    def test_custom_ops_are_listed(self):
        strategy = IpuStrategy()
        strategy.add_custom_op("first", "First", domain="mine", version=3)
        strategy.add_custom_op("second")
        self.assertEqual(
            [tuple(mapping.values()) for mapping in strategy.get_option("custom_ops")],
            [("first", "First", "mine", 3), ("second", "second", "custom.ops", 1)],
        )

    def test_a_copy_is_independent_but_reports_to_the_same_logger(self):
        progress = {}
        original = strategy_with({"compilation_progress_logger": progress.__setitem__})
        duplicate = copy.deepcopy(original)
        original.set_options({"num_ipus": 2})
        original.disable_pattern("InPlace")
        duplicate.get_option("compilation_progress_logger")(1, 100)
        self.assertEqual(duplicate.num_ipus, 1)
        self.assertTrue(duplicate.is_pattern_enabled("InPlace"))
        self.assertEqual(progress, {1: 100})

    def test_repr_shows_what_was_changed(self):
        self.assertEqual(repr(strategy_with({"num_ipus": 2})), "IpuStrategy({'num_ipus': 2})")


class MethodTest(unittest.TestCase):
    def test_config_methods_reset_what_they_omit(self):
        strategy = IpuStrategy()
        strategy.set_graph_config(4, False, 8, True)
        strategy.set_pipelining_config(True, 5, True, 3)
        strategy.set_precision_config(True)
        self.assertEqual((strategy.num_ipus, strategy.is_training), (4, False))
        self.assertTrue(strategy.enable_pipelining and strategy.enable_fp16)
        self.assertEqual(strategy.get_option("accumulation_factor"), 3)
        strategy.set_graph_config()
        strategy.set_pipelining_config()
        strategy.set_precision_config()
        self.assertEqual(snapshot(strategy), snapshot(IpuStrategy()))

    def test_config_methods_check_their_prerequisites(self):
        with self.assertRaisesRegex(RuntimeError, "num_ipus is 1"):
            IpuStrategy().set_graph_config(enable_manual_shard=True)
        with self.assertRaisesRegex(RuntimeError, "enable_manual_shard=True"):
            IpuStrategy().set_pipelining_config(enable_pipelining=True)

    def test_properties_are_read_only(self):
        with self.assertRaises(AttributeError):
            IpuStrategy().num_ipus = 2

    @program_guard(Program())
    def test_static_mode_refuses_the_calls_for_dynamic_mode(self):
        with self.assertRaisesRegex(RuntimeError, "minimize"):
            IpuStrategy().set_optimizer(object())
        with self.assertRaisesRegex(RuntimeError, "dynamic mode"):
            IpuStrategy().register_patch()

    def test_an_optimizer_gives_its_rate(self):
        options = IpuStrategy().parse_optimizer(SGD(learning_rate=0.25))
        self.assertEqual(options, {"is_dynamic": True, "lr": 0.25})

    def test_patterns(self):
        strategy = IpuStrategy()
        self.assertFalse(strategy.is_pattern_enabled("TiedGather"))
        strategy.enable_pattern("TiedGather")
        strategy.disable_pattern("InPlace")
        self.assertTrue(strategy.is_pattern_enabled("TiedGather"))
        self.assertFalse(strategy.is_pattern_enabled("InPlace"))
        with self.assertRaisesRegex(ValueError, "'SqrtGradOp' is mandatory"):
            strategy.disable_pattern("SqrtGradOp")
        with self.assertRaisesRegex(ValueError, "'Inplace'.*nearest is 'InPlace'"):
            strategy.enable_pattern("Inplace")


class BadValueTest(unittest.TestCase):
    def test_errors_name_the_option_and_both_forms(self):
        for name, value, message in [
            ("num_ipu", 2, "'num_ipu'.*nearest is 'num_ipus'"),
            ("enable_fp16", 1, r"enable_fp16 must be True or False, but got 1 \(int\)"),
            ("num_ipus", True, "num_ipus must be an int"),
            ("num_ipus", 2.0, "num_ipus must be an int"),
            ("num_ipus", -1, "from 0 .* got -1"),
            ("random_seed", 2**64, r"to 2\*\*64 - 1"),
            ("auto_recomputation", 5, "from 0 to 4, but got 5"),
            ("loss_scaling", float("nan"), "loss_scaling must be a number"),
            ("dot_checks", ["Fwd9"], "one of 'Fwd0'.*got 'Fwd9'"),
            ("custom_codelets", "a.cpp", "list of str"),
            ("engine_options", {"a": 0.5}, "dict from str to str or int"),
            ("location_weight", {"onchip": 1}, "location_weight.*nearest is 'on_chip'"),
            ("location_weight", {"on_chip": 2}, r"location_weight\['on_chip'\]"),
            ("accumulate_outer_fragment", {4: []}, "from 0 to 3, but got 4"),
            ("custom_op", {"version": 2}, "needs a 'paddle_op'"),
            ("custom_ops", [], "read-only"),
        ]:
            with self.subTest(name, value=value), self.assertRaisesRegex(ValueError, message):
                strategy_with({name: value})

    def test_no_option_takes_none_or_a_tuple(self):
        for name in OPTIONS:
            for value in [None, ("a",)]:
                with self.subTest(name, value=value), self.assertRaisesRegex(ValueError, name):
                    strategy_with({name: value})

    def test_reading_an_unknown_option(self):
        with self.assertRaisesRegex(ValueError, "nearest is 'batches_per_step'"):
            IpuStrategy().get_option("batch_per_step")

    def test_options_come_as_a_dict(self):
        with self.assertRaisesRegex(TypeError, "dict, but got list"):
            strategy_with([("num_ipus", 2)])

    def test_a_failed_call_changes_nothing(self):
        strategy = IpuStrategy()
        before = snapshot(strategy)
        with self.assertRaises(ValueError):
            strategy.set_options({"num_ipus": 2, "dot_checks": ["Final"], "lr": "fast"})
        self.assertEqual(snapshot(strategy), before)


class CompileCheckTest(unittest.TestCase):
    def test_contradictions(self):
        for options, message in [
            ({"batches_per_step": 0}, "batches_per_step must be at least 1, but is 0"),
            ({"replicated_graph_count": 0}, "replicated_graph_count must be at least 1"),
            ({"accumulation_factor": 2}, "enable_gradient_accumulation is False"),
            (INFERENCE | {"enable_gradient_accumulation": True}, "is_training is False"),
            ({"num_ipus": 2, "replicated_graph_count": 2}, "enable_replicated_graphs is False"),
            (REPLICATED | {"num_ipus": 3}, r"num_ipus \(3\).*replicated_graph_count \(2\)"),
            (PIPELINED | {"enable_manual_shard": False}, "sharding is off"),
            (PIPELINED | REPLICATED, "2 IPUs for each replica"),
            ({"pipeline_schedule": "gpipe"}, "'gpipe', but enable_pipelining is False"),
            ({"pipeline_schedule": "no-bubble"}, "must be one of '1f1b', 'gpipe'"),
            ({"location_optimizer": {"sharding_domain_with_consecutive": 2}}, "must divide"),
            ({"auto_recomputation": 3}, "enable_pipelining is False"),
            ({"accl2_type": "DOUBLE"}, "accl2_type must be one of 'FLOAT', 'FLOAT16'"),
            ({"partials_type_matmuls": "double"}, "partials_type_matmuls.*'double'"),
            ({"convolution_options": {"partialsType": "double"}}, "partialsType.*'double'"),
            ({"weight_decay_mode": "l1"}, "weight_decay_mode.*'l1'"),
            ({"available_memory_proportion": 1.5}, "from 0 to 1, but is 1.5"),
        ]:
            with self.subTest(options), self.assertRaisesRegex(ValueError, message):
                check_strategy(strategy_with(options))

    def test_one_error_lists_all_that_is_not_implemented(self):
        options = {
            "virtual_graph_mode": 3,
            "location_accumulator": {"use_replicated_tensor_sharding": 1},
        }
        with self.assertRaises(NotImplementedError) as caught:
            check_strategy(strategy_with(REPLICATED | options))
        listed = str(caught.exception).splitlines()[1:]
        self.assertEqual(len(listed), len(options))
        for name in options:
            self.assertTrue(any(line.strip().startswith(name) for line in listed), name)

    def test_settings_that_cannot_matter_compile(self):
        for options in [
            PIPELINED | {"auto_recomputation": 4},
            INFERENCE | {"loss_scaling": 8, "accl1_type": "FLOAT16", "auto_recomputation": 1},
            REPLICATED | {"location_optimizer": {"use_replicated_tensor_sharding": 0}},
            REPLICATED | {"location_activation": {"use_replicated_tensor_sharding": 1}},
            {"location_weight": {"use_replicated_tensor_sharding": 1}},
            {"scaled_optimizer_state": True, "lr": 0.1, "enable_half_partial": False},
            {"batch_serialization_settings.factor": 1},
        ]:
            with self.subTest(options):
                self.assertIsNone(check_strategy(strategy_with(options)))

    def test_hints_never_stop_a_compilation(self):
        self.assertFalse(HARDWARE_HINTS.keys() & SEMANTIC.keys())
        changed = {name: another_scalar(hint.default) for name, hint in HARDWARE_HINTS.items()}
        scalars = {name: value for name, value in changed.items() if value is not None}
        self.assertIsNone(check_strategy(strategy_with(scalars)))
