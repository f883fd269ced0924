---
# Sets AWX up to run this collection. docs/awx.md describes the variables and what is made.
- name: Set AWX up for muster.cluster
  hosts: localhost
  gather_facts: false
  vars:
    awx_host: "{{ lookup('ansible.builtin.env', 'CONTROLLER_HOST') }}"
    awx_organization: Default
    awx_prefix: Muster
    awx_provider: aws
    awx_default_autostop: 1h
    awx_workflow_idle: 30m
  vars_files:
    - vars/questions.yml
    - vars/templates.yml
  environment:
    CONTROLLER_HOST: "{{ awx_host }}"
  tasks:
    - name: Check the variables
      ansible.builtin.validate_argument_spec:
        argument_spec:
          awx_project_url: {type: str, required: true}
          awx_image: {type: str, required: true}
          awx_machine_credential: {type: str, required: true}
          awx_cloud_credential: {type: str, required: true}
          awx_provider: {type: str, choices: [aws, scp]}
      tags: [always]

    - name: Check that a server is named
      ansible.builtin.assert:
        that: awx_host | length > 0
        fail_msg: Set CONTROLLER_HOST, or awx_host, to the address of AWX.
        quiet: true
      tags: [always]

    - name: Add the credential type for SCP
      awx.awx.credential_type:
        name: Samsung Cloud Platform
        kind: cloud
        inputs:
          fields:
            - {id: access_key, label: Access key, type: string}
            - {id: secret_key, label: Secret key, type: string, secret: true}
            - {id: project_id, label: Project ID, type: string}
            - {id: endpoint, label: API address (optional), type: string}
          required: [access_key, secret_key, project_id]
        injectors:
          env:
            SCP_ACCESS_KEY: !unsafe "{{ access_key }}"
            SCP_SECRET_KEY: !unsafe "{{ secret_key }}"
            SCP_PROJECT_ID: !unsafe "{{ project_id }}"
            SCP_ENDPOINT: !unsafe "{{ endpoint | default('') }}"
      tags: [credential_type]

    - name: Add the execution environment
      awx.awx.execution_environment:
        name: "{{ awx_prefix }}"
        organization: "{{ awx_organization }}"
        image: "{{ awx_image }}"

    - name: Add the project
      awx.awx.project:
        name: "{{ awx_prefix }}"
        organization: "{{ awx_organization }}"
        scm_type: git
        scm_url: "{{ awx_project_url }}"
        scm_branch: "{{ awx_project_branch | default(omit) }}"
        credential: "{{ awx_project_credential | default(omit) }}"
        default_environment: "{{ awx_prefix }}"

    - name: Add the inventories
      awx.awx.inventory:
        name: "{{ awx_prefix }} {{ item.name }}"
        organization: "{{ awx_organization }}"
        description: "{{ item.description }}"
      loop:
        - {name: jobs, description: Empty. Each job adds its own cluster's nodes.}
        - {name: nodes, description: The nodes of every cluster.}
      loop_control:
        label: "{{ item.name }}"

    - name: Add the inventory source
      awx.awx.inventory_source:
        name: "{{ awx_prefix }} {{ awx_provider }}"
        organization: "{{ awx_organization }}"
        inventory: "{{ awx_prefix }} nodes"
        source: scm
        source_project: "{{ awx_prefix }}"
        source_path: inventory/{{ awx_provider }}.muster.yml
        source_vars:
          # A sync gets a setting of AWX's own, which on ansible-core 2.16 hides the project's ansible.cfg.
          ANSIBLE_COLLECTIONS_PATH: /runner/project/collections
        credential: "{{ awx_cloud_credential }}"
        execution_environment: "{{ awx_prefix }}"
        overwrite: true
        overwrite_vars: true
        update_on_launch: true

    - name: Add the job templates
      awx.awx.job_template:
        name: "{{ awx_prefix }} {{ item.name }}"
        organization: "{{ awx_organization }}"
        description: "{{ item.description }}"
        project: "{{ awx_prefix }}"
        playbook: "{{ item.playbook }}"
        skip_tags: "{{ item.skip_tags | default('') }}"
        inventory: "{{ awx_prefix }} jobs"
        credentials: ["{{ awx_machine_credential }}", "{{ awx_cloud_credential }}"]
        extra_vars: "{{ item.variables | default(_awx_variables) }}"
        ask_variables_on_launch: false
        ask_job_type_on_launch: "{{ item.questions is defined }}"
        survey_enabled: "{{ item.questions is defined }}"
        survey_spec: "{{ _awx_survey if item.questions is defined else omit }}"
        allow_simultaneous: true
        forks: 25
      vars:
        _awx_asked: "{{ item.questions | default([]) }}"
      loop: "{{ _awx_templates }}"
      loop_control:
        label: "{{ item.name }}"

    - name: Add the workflow
      awx.awx.workflow_job_template:
        name: "{{ awx_prefix }} launch, run, down"
        organization: "{{ awx_organization }}"
        description: Run a job on a new cluster, and delete that cluster whatever happens.
        # A workflow's variables outrank its templates', so a prompt would let anyone name another cluster.
        ask_variables_on_launch: false
        allow_simultaneous: true
        survey_enabled: true
        survey_spec: "{{ _awx_survey }}"
      vars:
        _awx_asked: "{{ _awx_workflow_questions }}"

    - name: Add the workflow's steps
      awx.awx.workflow_job_template_node:
        workflow_job_template: "{{ awx_prefix }} launch, run, down"
        organization: "{{ awx_organization }}"
        lookup_organization: "{{ awx_organization }}"
        identifier: "{{ item.name }}"
        unified_job_template: "{{ awx_prefix }} {{ item.template }}"
        success_nodes: "{{ item.success | default([]) }}"
        failure_nodes: "{{ item.failure | default([]) }}"
        always_nodes: "{{ item.always | default([]) }}"
      loop: "{{ _awx_workflow_steps }}"
      loop_control:
        label: "{{ item.name }}"
