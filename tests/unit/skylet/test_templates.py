"""The role skylet's two templates: skylet reads them as Jinja does, and an operator's own are checked."""

import getpass
from pathlib import Path

import jinja2
import pytest
from ansible_collections.muster.cluster.plugins.plugin_utils._setup.package import TEMPLATES
from skylet.base.config import Config, store_config
from skylet.base.layout import Layout
from skylet.features.ray.step import RayStep
from skylet.host import boot, templates
from skylet.protocol.templates import PLACEHOLDERS, Template, check_unit, read_limits

UNIT = templates.default(Template.UNIT)


@pytest.mark.parametrize("template", Template)
def test_a_node_with_no_jinja_makes_the_same_text_of_our_templates(template):
    jinja = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    assert jinja.from_string((TEMPLATES / template).read_text()).render(PLACEHOLDERS) == templates.default(template)


def test_the_node_fills_in_its_own_values_as_plain_text():
    layout = Layout(Path("/home/{{ 1 + 1 }} @skylet_unit_target@"))
    system, own = (boot.unit_text(layout, kind) for kind in (boot.BootMethod.SYSTEM, boot.BootMethod.USER))
    assert f'[Service]\nUser={getpass.getuser()}\nEnvironment="HOME={layout.home}" ' in system
    assert f'[Service]\nEnvironment="HOME={layout.home}" ' in own
    assert system.endswith("WantedBy=multi-user.target\n") and own.endswith("WantedBy=default.target\n")


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        (UNIT.rstrip() + "[Service]\n", "must have skylet_unit_target in WantedBy="),
        (UNIT.replace("User=", "# User="), "must have skylet_unit_user in User="),
        (UNIT.replace("KillMode=process\n", ""), "KillMode=process"),
        (UNIT + "[Service]\nKillMode = mixed\n", "KillMode=process"),
    ],
    ids=["lines run together", "as root", "no kill mode", "another kill mode"],
)
def test_a_unit_that_would_lose_skylet_or_its_jobs_is_refused(text, saying):
    check_unit(UNIT)
    with pytest.raises(ValueError, match=saying):
        check_unit(text)


@pytest.mark.parametrize("line", ["jobs = 2G", "job_log", "job_log = 1.5G", "job_log = 100", "ray_log_backups = 0"])
def test_a_wrong_limit_is_refused_with_its_line(line):
    with pytest.raises(ValueError, match=f"`{line}`"):
        read_limits(f"setup_log = 1M\n{line}\n")


def test_limits_that_are_left_out_keep_their_default():
    assert templates.log_limits(Config()) == (2 << 30, 8 << 30, 32 << 20, 4 << 20, 50 << 20, 2)
    own = Config(templates={Template.LOG_ROTATION: "# Small disks\r\nsetup_log=1 MiB  # enough\r\nray_log = 500k"})
    assert templates.log_limits(own) == (2 << 30, 8 << 30, 1 << 20, 4 << 20, 500 << 10, 2)


def test_ray_is_due_for_a_restart_only_when_a_template_concerns_it(tmp_path):
    layout = Layout(tmp_path)

    def fingerprint(**texts):
        store_config(layout, Config(templates={Template[name]: text for name, text in texts.items()}))
        layout.token.write_text("token")
        return RayStep(layout, "ray", {}).fingerprint()

    plain = fingerprint()
    assert fingerprint(LOG_ROTATION="job_log = 1G") == plain != fingerprint(LOG_ROTATION="ray_log = 1G")
    assert fingerprint(UNIT=UNIT + "# mine\n") == plain
    (layout.root / "boot.json").write_text('{"kind": "systemd"}')
    assert fingerprint() == plain != fingerprint(UNIT=UNIT + "# mine\n")
