"""One module for each alias, through which a child process installs them all.

`multiprocessing` gives a spawned child its parent's `sys.path` but not its import hooks. So
`alias.install` puts this directory on `sys.path`; nothing else ever does.
"""
