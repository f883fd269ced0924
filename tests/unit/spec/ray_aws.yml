cluster_name: Sweep_1
max_workers: 10
upscaling_speed: 2.0
idle_timeout_minutes: 10
provider:
  type: aws
  region: us-east-1
  availability_zone: us-east-1a, us-east-1b
  cache_stopped_nodes: false
  use_internal_ips: true
  security_group:
    GroupName: sweep
    IpPermissions:
      - {IpProtocol: TCP, FromPort: 8000, ToPort: 8001, IpRanges: [{CidrIp: 198.51.100.0/24}]}
      - {IpProtocol: udp, FromPort: 53, ToPort: 53, IpRanges: [{CidrIp: 0.0.0.0/0}]}
auth:
  ssh_user: ec2-user
  ssh_private_key: keys/sweep.pem
docker:
  image: example/cpu:1
  container_name: sweep
  pull_before_run: true
  run_options: [--ulimit nofile=65536:65536]
  worker_run_options: [--ipc=host]
head_node_type: ray.head.default
available_node_types:
  ray.head.default:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.large
      ImageId: ami-0aaa
      KeyName: sweep
      IamInstanceProfile: {Arn: "arn:aws:iam::123456789012:instance-profile/head"}
      SecurityGroupIds: [sg-1]
      SubnetIds: [subnet-1, subnet-2]
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 140, VolumeType: gp3}
      TagSpecifications:
        - ResourceType: instance
          Tags: [{Key: team, Value: ml}]
  gpu_spot:
    min_workers: 2
    max_workers: 6
    resources: {trainer: 1}
    labels: {tier: fast}
    docker: {worker_image: "example/gpu:1"}
    node_config:
      InstanceType: g5.xlarge
      IamInstanceProfile: {Name: worker}
      SecurityGroupIds: [sg-1]
      SubnetId: subnet-2
      InstanceMarketOptions:
        MarketType: spot
        SpotOptions: {MaxPrice: "0.5"}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
        - {DeviceName: /dev/sdb, Ebs: {VolumeSize: 1000}}
  cpu:
    min_workers: 0
    max_workers: 4
    worker_setup_commands: [echo cpu]
    node_config: {InstanceType: c6i.xlarge}
file_mounts:
  code: ./src
  /data/: ./data/
cluster_synced_files: []
file_mounts_sync_continuously: false
rsync_exclude: ["**/.git"]
rsync_filter: [.gitignore]
initialization_commands: [echo host]
setup_commands:
  - pip install "ray[default]==2.40.0"
head_setup_commands: []
worker_setup_commands: [echo worker]
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; export RAY_DEDUP_LOGS=0 && GREETING="a b" ray start --head --port 6380
    --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml --resources='{"driver": 1}'
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6380 --object-manager-port=8076 --object-store-memory=2147483648
