# `tools/dev mkdocs serve` shows the site. The home page and the navigation come from README.md.
site_name: jaxci
site_dir: test-artifacts/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # It would be loaded from another host.
extra_css: [site.css]
hooks: [tools/site_hooks.py]
strict: true
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
