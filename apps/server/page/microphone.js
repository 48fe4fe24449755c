// The microphone, and a shared tab as a second channel, in packets at the browser's own rate.

import { UNREACHABLE } from "./server.js";

// Processing meant for calls changes how voices sound, and mutes the quieter of two people.
const AUDIO = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const REMEDIES = {
  NotAllowedError: "The browser may not use the microphone. Allow it for this page, then start again.",
  NotFoundError: "There is no microphone. Plug one in, then start again.",
  NotReadableError: "The microphone is in use or has failed. Free it, then start again.",
};

export async function openMicrophone({ tab, onPacket, onLost, onTabLost }) {
  if (!navigator.mediaDevices) {
    throw new Error(
      "Browsers give the microphone only to HTTPS pages and localhost. Serve with --tls-cert and --tls-key.",
    );
  }
  const inputs = [];
  const context = new AudioContext();
  const close = () => {
    for (const media of inputs) media.getTracks().forEach((track) => track.stop());
    if (context.state !== "closed") context.close().catch(() => {});
  };
  try {
    if (tab) inputs.push(await shareTab()); // first, as a browser asks for a tab only just after a click
    if (tab && !inputs[0].getAudioTracks().length) {
      throw new Error("What you shared has no sound. Start again, choose a tab, and turn on sharing its audio.");
    }
    inputs.unshift(await microphone());
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url)).catch(() => {
      throw new Error(UNREACHABLE);
    });
    const options = {
      numberOfInputs: inputs.length,
      outputChannelCount: [1],
      channelCount: 1,
      channelCountMode: "explicit",
    };
    const capture = new AudioWorkletNode(context, "capture", options);
    capture.port.onmessage = ({ data }) => onPacket(data.packet, data.peak);
    capture.connect(context.destination);
    inputs.forEach((media, place) => {
      context.createMediaStreamSource(media).connect(capture, 0, place);
      media.getAudioTracks()[0].onended = place ? onTabLost : onLost;
    });
    context.resume(); // Safari starts it only once the microphone is open
  } catch (error) {
    close();
    throw error;
  }
  return { rate: context.sampleRate, channels: inputs.length, close };
}

function microphone() {
  return navigator.mediaDevices.getUserMedia({ audio: AUDIO }).catch((error) => {
    throw new Error(REMEDIES[error.name] ?? `The microphone cannot be opened: ${error.message}`);
  });
}

// Browsers share no sound without a picture. The picture is never read.
function shareTab() {
  const video = { displaySurface: "browser", frameRate: 1, width: 320 };
  return navigator.mediaDevices.getDisplayMedia({ video, audio: AUDIO }).catch(() => {
    throw new Error('No tab was shared. Start again and choose one, or turn off "Also hear a tab".');
  });
}
