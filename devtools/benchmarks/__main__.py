"""Every benchmark of scale, one after the other. The last needs root, OpenSSH and ClusterShell."""

from devtools.benchmarks import cost, rounds, ssh, store, trials, wear

if __name__ == "__main__":
    rounds.main()
    cost.main(["128", "1280"])
    store.main([])
    trials.main()
    wear.main([])
    ssh.main([])
