{
  global: jaxci_*;
  local: *;
};
