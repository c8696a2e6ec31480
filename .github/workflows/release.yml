name: Release

on:
  push:
    tags: ["v[0-9]+.*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      # So that it needs no Visual C++ runtime.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - name: Install the musl C compiler
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools
      - name: Build
        run: cargo install --locked --path . --profile dist --target "$TARGET" --root staging
      - name: Check that the binary runs and has the tag's version
        run: test "$(staging/bin/acp-bridge --version)" = "acp-bridge ${GITHUB_REF_NAME#v}"
      - name: Check that the binary is static
        if: runner.os == 'Linux'
        run: npm/check-static staging/bin/acp-bridge
      - name: Pack
        run: |
          name=acp-bridge-$GITHUB_REF_NAME-$TARGET
          mkdir "$name" dist
          cp staging/bin/* README.md CHANGELOG.md LICENSE "$name"
          if [ "$RUNNER_OS" = Windows ]; then
            7z a "dist/$name.zip" "$name"
          else
            tar -czf "dist/$name.tar.gz" "$name"
          fi
      - uses: actions/upload-artifact@v7
        with:
          name: archive-${{ matrix.target }}
          path: dist/*
          if-no-files-found: error
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.target }}
          path: staging/bin/*
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          registry-url: https://registry.npmjs.org
      - uses: actions/download-artifact@v8
        with:
          pattern: archive-*
          path: dist
          merge-multiple: true
      - uses: actions/download-artifact@v8
        with:
          pattern: binary-*
          path: built
      - name: Pack the npm packages
        run: |
          binaries=()
          for directory in built/binary-*; do
            binaries+=("${directory#built/binary-}=$(find "$directory" -type f)")
          done
          npm/pack.py --repository "$GITHUB_REPOSITORY" packages "${binaries[@]}"
      - name: Publish them, the launcher last so that it never lacks a binary
        working-directory: packages
        env:
          NODE_AUTH_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          version=${GITHUB_REF_NAME#v}
          tag=latest
          [[ $version != *-* ]] || tag=next
          for file in acp-pair-bridge-[a-z]*.tgz "acp-pair-bridge-$version.tgz"; do
            # A rerun skips the packages that are already published.
            [ -z "$(npm view "${file%-"$version".tgz}@$version" version 2>/dev/null)" ] || continue
            npm publish "./$file" --provenance --access public --tag "$tag"
          done
      - name: Draft the release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cp ../packages/server.json .
          sha256sum acp-bridge-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file ../CHANGELOG.md ./*
