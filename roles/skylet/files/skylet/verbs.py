"""Everything that can be asked of skylet, by name. Imports are lazy, since each call is a new process."""

from __future__ import annotations

import importlib
from typing import Any

from .errors import SkyletError

# function(call: rpc.Call) -> dict
VERBS = {
    "autostop": "autostop.policy:arm",
    "configure": "configure:configure",
    "copy_align": "files.copies:align",
    "copy_record": "files.copies:read_record",
    "copy_settle": "files.copies:settle",
    "docker_digest": "docker.registry:image_digest",
    "docker_password": "docker.registry:receive_password",
    "files_apply": "files.sync:apply",
    "files_manifest": "files.sync:manifest",
    "files_plan": "files.sync:plan",
    "files_prune": "files.sync:prune",
    "files_put": "files.sync:put",
    "files_read": "files.sync:read",
    "files_stale": "files.sync:stale",
    "halt": "teardown:halt",
    "job_cancel": "jobs.calls:cancel",
    "job_list": "jobs.calls:list_jobs",
    "job_log": "jobs.log_calls:read_log",
    "job_submit": "jobs.calls:submit",
    "jobs_end": "jobs.hooks:end_for_stop",
    "jobs_resume": "jobs.hooks:resume_pending",
    "launch_begin": "jobs.submissions:begin_launch",
    "lease": "autostop.leases:lease",
    "managed_ask": "managed:ask",
    "managed_install": "managed:install",
    "managed_upload": "managed:upload",
    "outputs_declare": "outputs.calls:declare",
    "outputs_fetched": "outputs.calls:note_fetched",
    "outputs_flush": "outputs.calls:flush",
    "outputs_list": "outputs.calls:list_files",
    "outputs_prepare": "outputs.calls:prepare",
    "outputs_read": "outputs.calls:read",
    "outputs_survey": "outputs.calls:survey",
    "outputs_upload": "outputs.calls:upload",
    "packages_applied": "python.calls:applied_inputs",
    "packages_needed": "python.calls:needed",
    "packages_outdated": "python.calls:outdated",
    "packages_reach": "python.calls:reach",
    "ray_busy": "ray.work:busy",
    "ray_nodes": "ray.nodes:wait",
    "remove": "teardown:remove",
    "restart": "configure:restart",
    "retire": "predecessor:retire",
    "spec_read": "stored_spec:read",
    "spec_write": "stored_spec:write",
    "status": "status:status",
    "steps_check": "steps:check",
    "steps_log": "steps:read_log",
    "steps_start": "steps:start",
    "steps_wait": "steps:wait",
    "submission_close": "jobs.submissions:close_submission",
    "submission_open": "jobs.submissions:open_submission",
    "submission_read": "jobs.submissions:read_submission",
    "token": "configure:token",
}

# function(layout, arguments) -> exit status; started with Layout.program
PROGRAMS = {
    "daemon": "daemon:main",
    "errand": "jobs.errands:main",
    "execute": "host:execute",
    "handover": "jobs.following:main",
    "job": "jobs.runner:main",
    "ray": "ray.launcher:main",
    "save-outputs": "outputs.cluster:main",
    "shell": "scripts:open_shell",
    "shutdown": "teardown:shutdown",
    "steps": "steps:work",
}

# subclasses of steps.Step
STEPS = {
    "bucket_copies": "files.copies:CopiesStep",
    "container": "docker.step:ContainerStep",
    "files": "files.sync:FilesStep",
    "host_setup": "setup:ScriptStep",
    "mounts": "files.mounts:MountsStep",
    "packages": "python.step:PackagesStep",
    "ray": "ray.step:RayStep",
    "rclone": "files.buckets:RcloneStep",
    "setup": "setup:SetupStep",
    "sky_workdir": "files.sync:SkyWorkdirStep",
    "versions": "python.step:VersionsStep",
}


def load(table: dict[str, str], name: str) -> Any:
    if name not in table:
        raise SkyletError(f"this node's skylet does not know `{name}`. Launch again to upgrade it.", "unknown")
    module, attribute = table[name].split(":")
    return getattr(importlib.import_module(f".{module}", __package__), attribute)
