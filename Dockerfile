# Any image with a shell, libstdc++, and Python 3.11 or later with its venv module. docs/install.md shows its use.
# One without apt-get must bring ssh and nss_wrapper.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# Such as mcp,fabric
ARG EXTRAS=""
COPY pyproject.toml README.md /source/
COPY orchestrator /source/orchestrator
COPY parsers /source/parsers
COPY playbooks /source/playbooks
# Compiled here, since the user cannot write bytecode, and only after the libraries' own test suites have gone.
# The import stops a build on a base without libstdc++, which would otherwise fail only at the first baseline.
RUN python3 -m venv /opt/railcheck \
    && cd /opt/railcheck \
    && bin/pip install --no-cache-dir --no-compile "/source${EXTRAS:+[$EXTRAS]}" \
    && bin/pip uninstall --yes pip setuptools \
    && find lib -type d -name tests -prune -exec rm -r {} + \
    && bin/python -m compileall -q -j 0 lib \
    && bin/python -c "import pandas" \
    && chmod -R a+rX .

FROM ${BASE}
RUN if command -v apt-get; then \
        apt-get update && apt-get install -y --no-install-recommends openssh-client libnss-wrapper \
        && rm -r /var/lib/apt/lists/*; \
    fi && /usr/bin/ssh -V
COPY --from=build /opt/railcheck /opt/railcheck
# ssh refuses a user id that has no name, and looks for its files in the passwd entry's home, whatever HOME says.
RUN printf '%s\n' '#!/bin/sh' \
        'export LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD="$HOME/.passwd" NSS_WRAPPER_GROUP=/etc/group' \
        'echo "${USER:-railcheck}:x:$(id -u):$(id -g)::$HOME:/bin/sh" >"$HOME/.$$" && mv "$HOME/.$$" "$HOME/.passwd"' \
        'exec /usr/bin/ssh "$@"' >/opt/railcheck/bin/ssh \
    && chmod 755 /opt/railcheck/bin/ssh
# Open to every user id, since a container is run as whoever owns the mounted files.
RUN mkdir -p -m 0777 /work /locks /home/railcheck /home/railcheck/.ssh
ENV PATH=/opt/railcheck/bin:$PATH HOME=/home/railcheck RAILCHECK_LOCK_DIR=/locks
# With no name on purpose: baselines and confirmations are signed by a person, who is given in USER.
USER 10001:10001
WORKDIR /work
ENTRYPOINT ["railcheck"]
CMD ["--help"]
