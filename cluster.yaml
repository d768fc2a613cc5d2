# An autoscaling Ray cluster on AWS, for `ray up cluster.yaml` from this directory. See docs/clusters.md.
# The tests validate this file offline. It has not been launched. Fill in every CHANGE-ME.
cluster_name: eigentwin
auth_mode: token
max_workers: 34
upscaling_speed: 2.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-central-1
  use_internal_ips: true  # you reach the head through your own VPN or bastion
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: eigentwin
  run_options:
    - --ulimit nofile=65536:65536
    # No keys here: the nodes reach the bucket through their instance profiles.
    - --env EIGENTWIN_WORKSPACE=s3://CHANGE-ME/eigentwin?region=eu-central-1
    - --env MLFLOW_TRACKING_URI=https://CHANGE-ME
    - --env MLFLOW_DISABLE_TELEMETRY=true
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the drivers, and no solves
    node_config:
      InstanceType: m7i.2xlarge
      # Ubuntu 24.04 with Docker and a current NVIDIA driver. Ray's default is Ubuntu 18.04 with CUDA 11.2.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: CHANGE-ME-head}
      # Without a group of your own, Ray makes one that opens SSH to every address.
      NetworkInterfaces: &private
        - {DeviceIndex: 0, SubnetId: subnet-CHANGE-ME, Groups: [sg-CHANGE-ME], AssociatePublicIpAddress: false}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
  solves:
    min_workers: 0
    max_workers: 32
    resources: {CPU: 32}
    node_config:
      InstanceType: c7a.8xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: CHANGE-ME-worker}
      NetworkInterfaces: *private
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk
  training:  # started only for a study with `resources: {gpu: true}`
    min_workers: 0
    max_workers: 2
    resources: {CPU: 0, GPU: 1}  # with cores on offer, the autoscaler would start it for solves
    docker:
      worker_image: rayproject/ray:2.61.0-py311-gpu
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      IamInstanceProfile: {Name: CHANGE-ME-worker}
      NetworkInterfaces: *private
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# Only what pip needs to install eigentwin. `eigentwin submit` uploads a study's files with each job.
file_mounts:
  /home/ray/eigentwin/eigentwin: ./eigentwin
  /home/ray/eigentwin/pyproject.toml: ./pyproject.toml
  /home/ray/eigentwin/constraints.txt: ./constraints.txt
  /home/ray/eigentwin/README.md: ./README.md
  /home/ray/eigentwin/LICENSE: ./LICENSE
rsync_exclude: ["**/.*", "**/__pycache__"]
rsync_filter: []

# Every list is given, because Ray's defaults install a nightly Ray and open the dashboard to the network.
initialization_commands: []
setup_commands:
  - pip install --quiet -c /home/ray/eigentwin/constraints.txt /home/ray/eigentwin
head_setup_commands:
  - pip install --quiet boto3==1.45.11
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
