# Makes this directory a package.
