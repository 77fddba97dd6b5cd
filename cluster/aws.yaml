# ray up cluster/aws.yaml. Edit the image and the bucket, and make an instance profile `artauth` that
# may use both. The head's must also be allowed to run EC2 instances, iam:PassRole, and
# ssm:GetParameters, which resolves the ImageId.
cluster_name: artauth
max_workers: 116
auth_mode: token  # ray up makes the token, and copies it to every node.

file_mounts:  # Every node signs registry records with your key.
  ~/signing-key.pem: ~/.config/artauth/signing-key.pem

docker:
  image: registry.example.org/artauth:0.1.0
  container_name: artauth
  run_options:
    - --ulimit nofile=65536:65536
    - --env NVIDIA_VISIBLE_DEVICES=all
    - --env ARTAUTH_SIGNING_KEY=/home/ray/signing-key.pem
    - --env ARTAUTH_BUCKET=s3://my-bucket

provider: {type: aws, region: us-west-2, cache_stopped_nodes: false}
# The user must have uid 1000, as the image's does: only its owner can read the token.
auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      # Any image with Docker, the NVIDIA container toolkit and a driver for CUDA 13.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      IamInstanceProfile: &profile {Name: artauth}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  cpu:
    min_workers: 1
    max_workers: 100
    resources: {CPU: 16}
    node_config:
      InstanceType: m7a.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

initialization_commands: []  # For a private image, docker login goes here.
setup_commands: []
head_setup_commands: [pip install --user boto3]
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
