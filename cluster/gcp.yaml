# ray up cluster/gcp.yaml. Edit the image, the bucket and the project. On the bucket, give
# the account roles/storage.objectAdmin, and roles/storage.legacyBucketReader for Ray Train.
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
    - --env ARTAUTH_BUCKET=gs://my-bucket

provider: {type: gcp, project_id: my-project, region: us-central1, availability_zone: us-central1-a}
# The user must have uid 1000, as the image's does: only its owner can read the token.
auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-8
      serviceAccounts: &account
        - email: ray-autoscaler-sa-v1@my-project.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            # Any image with Docker, the NVIDIA container toolkit and a driver for CUDA 13.
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
  cpu:
    min_workers: 1
    max_workers: 100
    resources: {CPU: 16}
    node_config:
      machineType: n2-standard-16
      scheduling: [{preemptible: true}]
      serviceAccounts: *account
      disks: *disk
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      scheduling: [{onHostMaintenance: TERMINATE}]
      serviceAccounts: *account
      disks: *disk

initialization_commands:  # For a private image, docker login goes here.
  - command -v docker || (sudo apt-get update && sudo apt-get install --yes docker.io && sudo usermod -aG docker $USER)
setup_commands: []
head_setup_commands: [pip install --user google-api-python-client cryptography]
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
