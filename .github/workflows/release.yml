# docs/releasing.md describes this.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container: buildpack-deps:bookworm-scm
    defaults:
      run:
        shell: bash
    outputs:
      image: ${{ steps.release.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Check that the tag is the version
        run: diff <(scripts/version) - <<<"verbshare ${GITHUB_REF_NAME#v}"
      - name: Make the release
        id: release
        run: |
          git config --global --add safe.directory "$PWD"
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          scripts/release --out build-files --image "$image" --source-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          echo "image=$image" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: build-files

  # Only this job may write or sign, and it runs nothing of the checkout.
  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      id-token: write
      packages: write
    env:
      IMAGE: ${{ needs.build.outputs.image }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - uses: sigstore/cosign-installer@v3
      - name: Push and sign the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          sha256sum --check SHA256SUMS
          version=${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          skopeo copy --all --preserve-digests --digestfile "$RUNNER_TEMP/digest" \
            "oci-archive:verbshare-$version-image.tar" "docker://$IMAGE:$version"
          cosign sign --yes --recursive "$IMAGE@$(<"$RUNNER_TEMP/digest")"
          helm push "verbshare-$version.tgz" "oci://$IMAGE/charts" 2>&1 | tee "$RUNNER_TEMP/pushed"
          cosign sign --yes "$IMAGE/charts/verbshare@$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/pushed")"
      - name: Sign and publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*
