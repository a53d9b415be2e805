# Runs in the image's root, once its packages are installed.
# The server's files outlive the container, so its account has the same ids in every build.
groupadd --system --gid 737 stockade
useradd --system --uid 737 --gid 737 --home-dir /nonexistent --shell /usr/sbin/nologin stockade
ln -s /opt/stockade/stockade /usr/local/bin/stockade
mkdir -p /root/.config/stockade
