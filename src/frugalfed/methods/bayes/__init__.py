"""FedBayes. It models the cost at each site, and decides from the log alone which site to ask about which point."""
