apiVersion: v2
name: stockade
description: Self-hosted sandboxes for the code that AI agents write. A drop-in server for the E2B SDKs.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
