"""A broker's own users and ACLs in, mqgate's files out. Each module has `convert(paths)`."""
