from pathlib import Path

import hydra
import pytest

import fedlab
from fedlab.composing.federated import compose
from fedlab.config import catalog
from fedlab.config.files import config_text, read_config
from tests.helpers import assemble, blobs, rows_of, saved

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.lrr=1", "Unknown key train.lrr. Did you mean train.lr?"),
        ("+train.lrr=1", "Did you mean train.lr?"),
        ("++roundz=1", "Did you mean rounds?"),
        ("lr=1", "Did you mean train.lr?"),
        ("train={lrr:1}", "Unknown key train.lrr"),
        ("method=rlf", "Unknown method 'rlf'. Did you mean rfl?"),
        ("method.rho=1", "method=fedavg takes no keys"),
        ("method=rfl method.wieght=1", "Did you mean method.weight?"),
        ("method.strategy=os:system", "Unknown key method.strategy"),
        ("partition.alpha=1", "It goes with partition=dirichlet"),
        ("data.path=x.npz", "does not apply to data=digits"),
        ("data=file engine=deploy partition=iid", "reads its own file, whole"),
        ("model=custom", "model=custom needs a value for model.factory"),
        ("model=mixed model.members=[{name:mlp,hiden:[3]}]", "hiden"),
        ("rounds=0", "Bad value for rounds: 0 (should be greater than or equal to 1)"),
        ("rounds=2.5", "Bad value for rounds"),
        ("rounds=true", "should be a number"),
        ("rounds=", "Bad value for rounds"),
        ("rounds", "not of the form KEY=VALUE"),
        ("seed=-1", "Bad value for seed"),
        ("train.lr=nan", "finite"),
        ("train.lr=0,1", "gives several values"),
        ("method=fedavg,rfl", "Unknown method"),
        ("model.hidden=[1,", "Cannot read the value"),
        ("fraction=1.5", "less than or equal to 1"),
        ("train=3", "Bad value for train"),
        ("data=file data.path=", "data.path is empty"),
        ("train.optimizer=adam train.momentum=0.9", "applies to train.optimizer=sgd only"),
        ("attack.clip=[1,0]", "lo below hi"),
        ("attack.clip=3", "should be [lo,hi], null or auto"),
        ("attack.eps=-1", "attack.eps should be a number that is 0 or more"),
        ("model.hidden=[99999999999999999999]", "Bad value for model.hidden"),
        ("attack.norm=l1", "'linf' or 'l2'"),
        ("eval.attack.steps=5", "no effect without a radius"),
        ("engine=warp", "'ray' or 'deploy'"),
        ("device=cuda:99", "no such GPU"),
        ("round.quorum=11", "more than the 10 clients"),
    ],
)
def test_bad_keys_are_refused_before_anything_is_written(arguments, message):
    with pytest.raises(fedlab.InputError) as caught:
        fedlab.run(*arguments.split())
    assert message in str(caught.value)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "name",
    ["my data [v2].npz", "a=b,c.npz", "données/数据.npz", "${HOME}.npz", "it's.npz", "1e3", "???"],
)
def test_paths_are_taken_as_typed_and_survive_the_saved_config(name):
    config = compose(["data=file", f"data.path={name}", f"out={name}"])
    assert (config.data.path, config.out) == (str(Path.cwd() / name), name)
    Path("config.yaml").write_text(config_text(config), encoding="utf-8")
    assert compose([], read_config(Path("config.yaml"))).data == config.data


def test_a_method_brings_defaults_that_the_user_can_override():
    assert compose(["method=rfl"]).model.name == "mixed"
    assert compose(["model=cnn", "method=rfl"]).model.name == "cnn"
    assert compose(["method=fal"]).attack.eps == "auto"
    assert compose(["attack.eps=0.3", "method=fal", "attack.norm=inf"]).attack.eps == 0.3
    assert compose(["model.hidden=32"]).model.hidden == [32]


def test_the_partition_seed_follows_the_seed_unless_set():
    assert compose(["seed=4"]).partition_seed == 4
    assert compose(["seed=4", "partition.seed=0"]).partition_seed == 0


def test_the_saved_config_repeats_the_run():
    keys = ("method=fal", "partition=dirichlet", "fraction=0.5", "rounds=2", "eval.attack=null")
    first = fedlab.run(*keys)
    again = fedlab.run(config=first.folder / "config.yaml")
    other = fedlab.run(
        "seed=1", "partition=iid", "eval.attack.steps=2", config=first.folder / "config.yaml"
    )
    assert rows_of(first.folder) == rows_of(again.folder) != rows_of(other.folder)
    assert "robust_accuracy" in other.metrics.keys() - first.metrics.keys()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_handwritten_config_file(encoding):
    text = "# café\r\nmethod: rfl\r\nmethod.weight: 2\r\ntrain:\r\n  lr: 1e-3\r\n"
    Path("mine.yaml").write_bytes(text.encode(encoding))
    config = compose([], read_config(Path("mine.yaml")))
    assert (config.method.name, config.method.weight, config.train.lr) == ("rfl", 2, 0.001)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"rounds: 1\nrounds: 2", "line 2.*set twice"),
        (b"- 1", "keys and values"),
        (b"a: [", "not valid YAML"),
    ],
)
def test_a_bad_config_file_is_named(content, message):
    Path("mine.yaml").write_bytes(content)
    with pytest.raises(fedlab.InputError, match=f"mine.yaml.*{message}"):
        fedlab.run(config="mine.yaml")


def test_it_works_inside_the_callers_own_hydra_app(tmp_path):
    from fedlab.composing.federated import _defaults

    _defaults.cache_clear()
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose(["rounds=3"]).rounds == 3
        assert hydra.compose("theirs").answer == 42


def test_every_listed_choice_names_a_class_that_declares_its_keys():
    for group in set(catalog.GROUPS) - {"method"}:
        for name, declared in catalog.classes_of(group).items():
            assert catalog.entry(group, name).keys() - {"about", "class", "for_tasks"} <= {
                *declared.model_fields
            }


@pytest.mark.parametrize(
    "keys",
    [
        "attack.eps=0.1 attack.steps=50",
        "attack.eps=0.1 attack.kind=fgsm",
        "attack.norm=l2",
        "method=fal attack.kind=fgsm attack.steps=3",
        "method=fal_moreau method.inner_steps=3",
        "method=fal_moreau method.solver=accurate train.batch_size=3",
        "method=fal_zo method.attack_directions=3",
        "data.test=0.5",
    ],
)
def test_a_key_that_would_change_nothing_gets_a_warning(keys):
    data, (*others, idle) = saved(blobs([20])), keys.split()
    (note,) = assemble(*data, *others, idle).notes
    assert note.startswith(f"{idle.partition('=')[0]} has no effect")
    assert not assemble(*data, *others).notes


def test_a_radius_may_be_a_fraction():
    assert compose(["attack.eps=8/255"]).attack.eps == 8 / 255


def test_another_method_over_a_saved_config_brings_its_radius():
    assert compose(["method=fal"], compose([]).as_dict()).attack.eps == "auto"


@pytest.mark.parametrize(
    ("earlier", "key", "choice"),
    [
        ("method=fedadam", "method.server_lr", "method=fedyogi"),
        ("partition=dirichlet", "partition.alpha", "partition=quantity"),
        ("model=mlp", "model.dropout", "model=cnn"),
    ],
)
def test_a_saved_key_that_the_new_choice_has_too_is_never_dropped_in_silence(earlier, key, choice):
    group, _, name = earlier.partition("=")
    for file in (compose([earlier, f"{key}=0.25"]).as_dict(), {group: name, key: 0.25}):
        with pytest.raises(fedlab.InputError, match=f"file's {key} is for {earlier}"):
            compose([choice], file)
        assert compose([choice, f"{key}=0.3"], file) == compose([choice, f"{key}=0.3"])


@pytest.mark.parametrize(
    ("earlier", "choice"),
    [
        ("method=fedavgm", "method=fedadam"),
        ("model=mlp", "model=cnn"),
        ("model=mixed", "model=mixed_mlp"),
        ("method=fedprox method.mu=1", "method=fedavg"),
        ("data=mnist data.path=here", "data=fashion_mnist"),
    ],
)
def test_a_replaced_choice_takes_its_defaults_its_path_and_its_own_keys_with_it(earlier, choice):
    assert compose([choice], compose(earlier.split()).as_dict()) == compose([choice])


def test_a_schedule_that_ends_in_another_round_than_the_run_gets_a_warning():
    keys = ("model=linear", "train.schedule=cosine")
    assert not fedlab.run(*keys, "rounds=3", "out=first").summary["notes"]
    (note,) = fedlab.run("rounds=5", config="first/config.yaml").summary["notes"]
    assert "ends in round 3, by train.horizon, and the run in round 5" in note


@pytest.mark.parametrize("models", [("ngram", "transformer"), ("transformer", "ngram")])
def test_another_model_over_a_saved_config_brings_its_optimizer(models):
    keys, (earlier, model) = ("method=modular_experts", "train.epochs=3"), models
    file = compose([*keys, f"model={earlier}"]).as_dict()
    assert compose([f"model={model}"], file) == compose([*keys, f"model={model}"])
