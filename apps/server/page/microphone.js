// The microphone, and a shared tab as a second channel, in packets at the browser's own rate.

import { withdraw } from "./notices.js";
import { ServerError, UNREACHABLE } from "./server.js";

const PACKET_S = 0.05;
// Processing meant for calls changes how voices sound, and mutes the quieter of two people.
const AUDIO = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const REMEDIES = {
  NotAllowedError: "The browser may not use the microphone. Allow it for this page, then start again.",
  NotFoundError: "There is no microphone. Plug one in, then start again.",
  NotReadableError: "The microphone is in use or has failed. Free it, then start again.",
};
const WITHDRAWN = "The browser no longer lets this page use the microphone. Allow it again, then press Start.";
const LOST = "The microphone was unplugged or turned off. Connect it, then press Start.";

// A notice about the microphone goes when the permission or a device is back. Some browsers do not tell the former.
const permission = navigator.permissions?.query({ name: "microphone" }).catch(() => null);
permission?.then((status) =>
  status?.addEventListener("change", () => status.state === "granted" && withdraw("microphone")),
);
let devices = 0;
navigator.mediaDevices?.addEventListener("devicechange", async () => {
  const before = devices;
  if ((await countDevices()) > before) withdraw("microphone");
});

// `onLost` gets the cause and its remedy in words.
export async function openMicrophone({ tab, onPacket, onLost, onTabLost }) {
  if (!navigator.mediaDevices) {
    throw new Error(
      "Browsers give the microphone only to HTTPS pages and localhost. Serve with --tls-cert and --tls-key.",
    );
  }
  const inputs = [];
  const context = new AudioContext();
  const packetSamples = Math.round(context.sampleRate * PACKET_S);
  const close = () => {
    for (const media of inputs) media.getTracks().forEach((track) => track.stop());
    if (context.state !== "closed") context.close().catch(() => {});
  };
  try {
    if (tab) inputs.push(await shareTab()); // A browser asks for a tab only just after a click.
    if (tab && !inputs[0].getAudioTracks().length) {
      throw new Error("What you shared has no sound. Start again, choose a tab, and turn on sharing its audio.");
    }
    inputs.unshift(await microphone());
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url)).catch(() => {
      throw new ServerError(UNREACHABLE);
    });
    const options = {
      numberOfInputs: inputs.length,
      outputChannelCount: [1],
      channelCount: 1,
      channelCountMode: "explicit",
      processorOptions: { packetSamples },
    };
    const capture = new AudioWorkletNode(context, "capture", options);
    capture.port.onmessage = ({ data }) => onPacket(data.packet, data.peak);
    capture.connect(context.destination);
    inputs.forEach((media, place) => {
      context.createMediaStreamSource(media).connect(capture, 0, place);
      media.getAudioTracks()[0].onended = place ? onTabLost : async () => onLost(await whyLost());
    });
    context.resume(); // Safari starts it only once the microphone is open.
  } catch (error) {
    close();
    throw error;
  }
  return { rate: context.sampleRate, channels: inputs.length, packetS: packetSamples / context.sampleRate, close };
}

function microphone() {
  return navigator.mediaDevices
    .getUserMedia({ audio: AUDIO })
    .catch((error) => {
      const message = REMEDIES[error.name] ?? `The microphone cannot be opened: ${error.message}`;
      throw Object.assign(new Error(message), { topic: "microphone" });
    })
    .finally(countDevices);
}

async function countDevices() {
  return (devices = (await navigator.mediaDevices.enumerateDevices()).length);
}

// A browser ends the track in the same way for both causes.
async function whyLost() {
  await countDevices();
  const status = await navigator.permissions?.query({ name: "microphone" }).catch(() => null);
  return status && status.state !== "granted" ? WITHDRAWN : LOST;
}

// Browsers share no sound without a picture. The picture is never read.
function shareTab() {
  const video = { displaySurface: "browser", frameRate: 1, width: 320 };
  return navigator.mediaDevices.getDisplayMedia({ video, audio: AUDIO }).catch(() => {
    throw new Error('No tab was shared. Start again and choose one, or turn off "Also hear a tab".');
  });
}
