# Prints "PID COMMAND" for each live process that is neither the kernel's, nor process 1, nor part of this login.
ps -e -ww -o pid=,ppid=,sid=,stat=,args= | awk -v self=$$ '
    { parent[$1] = $2; session[$1] = $3; state[$1] = $4; pid = $1; $1 = $2 = $3 = $4 = ""; sub(/^ +/, ""); command[pid] = $0 }
    END {
        for (pid = self; pid > 0; pid = parent[pid]) ours[pid] = 1
        for (pid in command)
            if (!(pid in ours) && session[pid] != 0 && session[pid] != session[self] && state[pid] !~ /^Z/)
                print pid, command[pid]
    }'
