#!/usr/bin/python
# Copyright: The muster.cluster contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: offers_info
short_description: Rank the instance types and zones that fit a spec, with their prices
version_added: 0.1.0
author: The muster.cluster contributors (!UNKNOWN)
description:
  - Lists the places where a launch would try to put the cluster, in the order in which it would try them.
  - Prices are the provider's current ones. Without the right to read them they are null.
  - The spec needs no name.
extends_documentation_fragment: muster.cluster.spec
attributes:
  check_mode:
    description: It only reads, so check mode makes no difference.
    support: full
  diff_mode:
    description: Returns no difference.
    support: none
"""

EXAMPLES = r"""
- name: Find the cheapest spot machine with one A10G
  muster.cluster.offers_info:
    provider: aws
    spec:
      gpus: A10G:1
      spot: true
      regions: [us-east-1, us-west-2]
  register: found

- name: Show the table
  ansible.builtin.debug:
    msg: "{{ found.table }}"
"""

RETURN = r"""
offers:
  description: For each group of nodes its candidates, the first choice first, with their price in US dollars an hour.
  returned: success
  type: list
  elements: dict
table:
  description: The first candidates for people, one line each, and the places that were skipped with the reason.
  returned: success
  type: list
  elements: str
"""

from typing import TypedDict

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

from ..module_utils._base.context import Context
from ..module_utils._clusters.clusters import Clusters
from ..module_utils._modules.adapter import SPEC_OPTIONS, SpecParams, read_options, run_module
from ..module_utils._provision.types import OfferResult


class Result(TypedDict):
    offers: list[OfferResult]
    table: list[str]


def rank(params: SpecParams, context: Context, _check: bool) -> Result:
    ranking = Clusters(context).offers(read_options(params, context).resolve(stored={"name": "offers"}))
    return {"offers": ranking.to_result(), "table": ranking.table().splitlines()}


def main() -> None:
    module = AnsibleModule(argument_spec=SPEC_OPTIONS, required_one_of=[("file", "spec")], supports_check_mode=True)
    run_module(module, rank, missing_required_lib)


if __name__ == "__main__":
    main()
