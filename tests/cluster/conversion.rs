//! Old releases and charts, fitted to today's Kubernetes.
