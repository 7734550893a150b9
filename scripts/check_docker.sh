#!/usr/bin/env bash
# Builds the Dockerfile with no Docker engine or image registry, and runs the smoke preset in it.
# Needs root, buildah, debootstrap and about 40 GB. Arguments go to `buildah build`, such as
# --volume for a folder of wheels. DEBIAN_MIRROR chooses where the base comes from.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
chmod 755 "$scratch"
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$scratch/images" --runroot "$scratch/state" --storage-driver vfs "$@"; }

base=$(buildah from scratch)
root=$(buildah mount "$base")
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
    bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
# The base reaches packages as this machine does.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
buildah config --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
    --env "PIP_FIND_LINKS=${PIP_FIND_LINKS:-}" "$base"
buildah commit --quiet "$base" localhost/base

buildah build --disable-compression --build-arg BASE_IMAGE=localhost/base --tag localhost/pipeline "$@" .

container=$(buildah from localhost/pipeline)
test "$(buildah inspect --format '{{.OCIv1.Config.Entrypoint}}' "$container")" = "[pipeline]"
test "$(buildah run "$container" id -u)" = 1000
buildah run "$container" pipeline run --preset smoke --data demo --max-params 100k
# Checked from inside: without Docker's isolation, the image's own volume hides one that is mounted.
buildah run "$container" sh -c 'test -s /runs/*/report/report.html'

# As the manual's command runs it: a user who has no home, and owns only the folder of runs.
container=$(buildah from localhost/pipeline)
hub=()
for name in $(compgen -e | grep '^HF_HUB_' || true); do hub+=(--env "$name=${!name}"); done
buildah run --user 4321 --env SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt "${hub[@]}" "$container" \
    pipeline run --preset smoke --data demo --max-params 100k --pretrained --out /tmp/pretrained
echo "The image was built, and the smoke preset ran in it, and again with --pretrained as another user."
