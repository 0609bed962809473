# Helm 4 takes only a plugin as a post-renderer. This one runs the tillerguard on your PATH, so the flags stay as in Helm 3.
# Keep it in a folder of its own, named in HELM_PLUGINS. After `helm plugin install`, Helm 3 would load no plugin at all.
apiVersion: v1
type: postrenderer/v1
name: tillerguard
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: tillerguard
