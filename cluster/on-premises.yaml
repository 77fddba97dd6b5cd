# ray up cluster/on-premises.yaml. Edit the image, the bucket and the hosts, which need Docker.
cluster_name: artauth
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
    # On each host: AWS_ENDPOINT_URL, the store's credentials, and GLOO_SOCKET_IFNAME, the network
    # interface. Without it, training on several hosts binds to Debian's host address, 127.0.1.1.
    - --env-file /etc/artauth.env

# Ray allows one node type here, and finds each host's GPUs by itself.
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips:
    # CPU hosts
    - 192.0.2.11
    - 192.0.2.12
    # GPU hosts, with the NVIDIA container toolkit
    - 192.0.2.21
    - 192.0.2.22
# The user must have uid 1000, as the image's does: only its owner can read the token.
auth: {ssh_user: ubuntu, ssh_private_key: ~/.ssh/id_ed25519}

initialization_commands: []  # For a private image, docker login goes here.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
