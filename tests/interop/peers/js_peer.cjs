// The JavaScript SDK. The variant is a binding.
const { randomUUID } = require("node:crypto");
const a2a = require("@a2a-js/sdk");
const { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } = require("@a2a-js/sdk/client");
const { GrpcTransportFactory } = require("@a2a-js/sdk/client/grpc");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const routes = require("@a2a-js/sdk/server/express");
const { A2AService, grpcService } = require("@a2a-js/sdk/server/grpc");
const grpc = require("@grpc/grpc-js");
const express = require("express");

const textOf = (parts) => parts.map((part) => part.content.value).join("");
const saying = (role, text) => ({ messageId: randomUUID(), role, parts: [{ text }] });

async function askModel(messages) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ messages, tools: [{ function: { name: "ask" } }] }),
  });
  if (!response.ok) throw new Error("The model failed.");
  return (await response.json()).choices[0].message;
}

async function execute({ taskId, contextId, task, userMessage }, bus) {
  const move = (state, message) => {
    const update = { taskId, contextId, status: { state: `TASK_STATE_${state}`, message } };
    bus.publish(AgentEvent.statusUpdate(a2a.TaskStatusUpdateEvent.fromJSON(update)));
  };
  const fresh = { id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } };
  bus.publish(AgentEvent.task(task ?? a2a.Task.fromJSON(fresh)));
  move("WORKING", saying("ROLE_AGENT", "Looking it up."));
  const said = await askModel([{ role: task ? "tool" : "user", content: textOf(userMessage.parts) }]);
  if (said.tool_calls) {
    const { message } = JSON.parse(said.tool_calls[0].function.arguments);
    return move("INPUT_REQUIRED", saying("ROLE_AGENT", message));
  }
  said.content.split(/(?= )/).forEach((text, index) => {
    const artifact = { artifactId: "answer", parts: [{ text }] };
    const update = { taskId, contextId, artifact, append: index > 0 };
    bus.publish(AgentEvent.artifactUpdate(a2a.TaskArtifactUpdateEvent.fromJSON(update)));
  });
  move("COMPLETED");
}

async function serve(port, binding) {
  const server = new grpc.Server();
  const grpcPort = await new Promise((resolve) =>
    server.bindAsync("127.0.0.1:0", grpc.ServerCredentials.createInsecure(), (_, at) => resolve(at)),
  );
  const url = binding === "GRPC" ? `127.0.0.1:${grpcPort}` : `http://127.0.0.1:${port}/a2a`;
  const card = a2a.AgentCard.fromJSON({
    name: "Forecast",
    capabilities: { streaming: true },
    supportedInterfaces: [{ url, protocolBinding: binding, protocolVersion: "1.0" }],
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), { execute });
  const options = { requestHandler, userBuilder: routes.UserBuilder.noAuthentication };
  server.addService(A2AService, grpcService(options));
  express()
    .use(`/${a2a.AGENT_CARD_PATH}`, routes.agentCardHandler({ agentCardProvider: requestHandler }))
    .use("/a2a", (binding === "JSONRPC" ? routes.jsonRpcHandler : routes.restHandler)(options))
    .listen(port, "127.0.0.1");
}

async function call(url, binding, ...texts) {
  const Factory = {
    JSONRPC: JsonRpcTransportFactory,
    "HTTP+JSON": RestTransportFactory,
    GRPC: GrpcTransportFactory,
  }[binding];
  const client = await new ClientFactory({ transports: [new Factory()] }).createFromUrl(url);
  const answers = [];
  let taskId;
  for (const text of texts) {
    const message = { ...saying("ROLE_USER", text), taskId };
    const request = a2a.SendMessageRequest.fromJSON({ message });
    let answer = "";
    if (text.startsWith("count")) {
      for await (const { payload } of client.sendMessageStream(request)) {
        if (payload.$case === "artifactUpdate") answer += textOf(payload.value.artifact.parts);
      }
    } else {
      const task = await client.sendMessage(request);
      taskId = task.id;
      answer = textOf([...task.artifacts, task.status.message].flatMap((each) => each?.parts ?? []));
    }
    answers.push(answer);
  }
  console.log(JSON.stringify(answers));
  process.exit(0);
}

const [command, ...rest] = process.argv.slice(2);
({ serve, call })[command](...rest);
