about: "whole weights"
name: none
