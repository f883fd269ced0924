import pytest
from ansible_collections.muster.cluster.plugins.module_utils._base.errors import MusterError
from ansible_collections.muster.cluster.plugins.module_utils._base.parallel import in_parallel
from ansible_collections.muster.cluster.plugins.module_utils._transport.ssh import keys
from ansible_collections.muster.cluster.plugins.module_utils._transport.ssh.authorized import MARK, converge

from tests.ssh_keys import agent_holding, make_key, public_key


def test_rival_launches_generate_one_key(context):
    results = in_parallel(lambda _: keys.public_keys_for_launch(None, context), range(4))
    assert len(set(results)) == 1
    assert [file.name for file in keys.generated_key(context).parent.iterdir()] == ["id_ed25519"]
    assert keys.generated_key(context).stat().st_mode & 0o777 == 0o600


def test_a_given_key_needs_no_pub_file(context, tmp_path):
    key = make_key(tmp_path / "id")
    expected = public_key(key)
    (tmp_path / "id.pub").unlink()
    assert keys.public_keys_for_launch(str(key), context) == (expected,)
    assert not context.state_dir.exists()


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda key: key.unlink(), "does not exist"),
        (lambda key: key.chmod(0o644), "chmod 600"),
        (lambda key: key.write_text("ssh-ed25519 AAAA"), "is not a private key"),
    ],
)
def test_an_unusable_key_is_refused(context, tmp_path, spoil, advice):
    key = make_key(tmp_path / "id")
    spoil(key)
    with pytest.raises(MusterError, match=advice):
        keys.public_keys_for_launch(str(key), context)


def test_a_key_with_a_passphrase_must_be_in_the_agent(context, tmp_path, monkeypatch):
    key = make_key(tmp_path / "id")
    with agent_holding(key) as socket:
        assert context.run(["ssh-keygen", "-p", "-a", "1", "-P", "", "-N", "sesame", "-f", str(key)]).returncode == 0
        with pytest.raises(MusterError, match=r"has a passphrase. Run `ssh-add"):
            keys.public_keys_for_launch(str(key), context)
        monkeypatch.setenv("SSH_AUTH_SOCK", socket)
        assert keys.public_keys_for_launch(str(key), context) == (public_key(key),)


def test_an_awx_job_uses_the_key_in_its_agent(context, tmp_path, monkeypatch):
    key = make_key(tmp_path / "id")
    monkeypatch.setenv("AWX_PRIVATE_DATA_DIR", "/runner")
    with agent_holding(key) as socket:
        monkeypatch.setenv("SSH_AUTH_SOCK", socket)
        assert keys.public_keys_for_launch(None, context) == (public_key(key),)
        assert keys.key_to_offer(None, context, may_be_generated=True) == (None, False)
    assert not context.state_dir.exists()


@pytest.mark.parametrize("sign", ["AWX_PRIVATE_DATA_DIR", "LAUNCHED_BY_RUNNER"])
@pytest.mark.parametrize("call", [keys.public_keys_for_launch, keys.check_key_for_launch])
def test_no_key_is_generated_for_a_home_that_is_thrown_away(context, monkeypatch, sign, call):
    monkeypatch.setenv(sign, "1")
    with pytest.raises(MusterError, match=r"Attach a Machine credential"):
        call(None, context)
    assert not context.state_dir.exists()


def test_a_job_with_a_chosen_state_folder_may_generate(context, monkeypatch):
    monkeypatch.setenv("AWX_PRIVATE_DATA_DIR", "/runner")
    monkeypatch.setenv("MUSTER_STATE_DIR", str(context.state_dir))
    assert keys.public_keys_for_launch(None, context)[0].startswith("ssh-ed25519 ")


def test_a_crowded_agent_does_not_use_up_the_generated_keys_turn(context, tmp_path, monkeypatch):
    keys.public_keys_for_launch(None, context)
    generated = str(keys.generated_key(context))
    assert keys.key_to_offer(None, context, may_be_generated=True) == (generated, False)
    with agent_holding(*(make_key(tmp_path / f"id{number}") for number in range(6))) as socket:
        monkeypatch.setenv("SSH_AUTH_SOCK", socket)
        assert keys.key_to_offer(None, context, may_be_generated=True) == (generated, True)


ANN, BOB, ME = "ssh-ed25519 AAAAann ann", "ssh-ed25519 AAAAbob bob", "ssh-ed25519 AAAAme"


@pytest.mark.parametrize(
    ("lines", "wanted", "take_over", "expected"),
    [
        ([ME], [ANN], True, [ME, ANN + MARK]),
        ([ME, ANN + MARK], [ANN], True, [ME, ANN + MARK]),
        ([ME, ANN + MARK], [BOB], True, [ME, BOB + MARK]),
        ([ME + MARK], [BOB], True, [ME + MARK, BOB + MARK]),
        ([ANN], [ANN], True, [ANN + MARK]),
        ([ANN], [ANN], False, [ANN]),
        ([ANN, "# " + BOB], [BOB], False, [ANN, "# " + BOB, BOB + MARK]),
    ],
)
def test_only_marked_keys_of_others_are_ever_removed(lines, wanted, take_over, expected):
    assert converge(lines, wanted, own=[ME], take_over=take_over) == expected
