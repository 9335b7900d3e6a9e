# Publishes the donors' page. Donors trust whoever can push here, so a study or its helper must not run this for its own.
name: Page

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

concurrency: page

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: make setup wheels
      - name: Build the site twice, and publish its hash
        run: |
          hash=$(.venv/bin/hushcount page -o build/page --wheels dist)
          test "$hash" = "$(.venv/bin/hushcount page -o build/again --wheels dist)"
          echo "The site's hash is \`$hash\`." >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-pages-artifact@v3
        with:
          path: build/page

  deploy:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v4
