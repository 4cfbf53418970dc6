// The socket to bioloop. `state` holds the latest of each topic that it has sent.

const RETRY_MS = 1000;

export const state = {};
export const connection = { heardAtMs: performance.now(), open: false, opened: 0 };
const listeners = [];
let socket;

/** Calls `listener` with the names of the topics in each message. */
export const listen = (listener) => listeners.push(listener);

export function ask(kind, detail) {
  if (connection.open) socket.send(JSON.stringify({ kind, detail }));
}

export function connect() {
  const address = new URL("socket", location.href);
  address.protocol = address.protocol.replace("http", "ws");
  socket = new WebSocket(address);
  socket.onopen = () => {
    connection.open = true;
    connection.opened += 1;
  };
  socket.onmessage = ({ data }) => {
    const news = JSON.parse(data);
    Object.assign(state, news);
    connection.heardAtMs = performance.now();
    ask("drawn");
    for (const listener of listeners) listener(Object.keys(news));
  };
  socket.onclose = () => {
    connection.open = false;
    if (!state.status?.closed) setTimeout(connect, RETRY_MS);
  };
}
